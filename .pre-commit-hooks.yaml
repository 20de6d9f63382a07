- id: shardwise-check
  name: generated sharding rules match the YAML
  description: Fails with a diff if the package is stale. Give it the options of `shardwise generate` as args.
  entry: shardwise generate --check
  language: python
  # pre-commit installs no extras, so this repeats `shardwise[generate]`.
  additional_dependencies: ["jinja2>=3.1", "pyyaml>=6", "black~=26.1"]
  args: [--ops, ops.yaml, --backward, backward.yaml, --out, generated]
  pass_filenames: false
  always_run: true
