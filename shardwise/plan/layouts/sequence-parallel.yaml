# Tensor parallelism, with the activations between blocks sharded on the sequence. Each all-reduce
# becomes a reduce-scatter after a block and an all-gather before the next. Attention's output is
# annotated, and the feed-forward block follows, as it is added to that.
version: 1
extends: tensor-parallel

when:
  # Llama and its kin, and ViT
  "*.q_proj":
    modules:
      "*.{o,out}_proj": {output: [dp, tp, null]}

  # GPT-2
  "*.attn.c_attn":
    modules:
      "*.attn.c_proj": {output: [dp, tp, null]}

  # BERT
  "*.attention.self.query":
    modules:
      "*.attention.output.dense": {output: [dp, tp, null]}

  # T5
  "*.DenseReluDense":
    modules:
      "*Attention.o": {output: [dp, tp, null]}

  "*.{embed_tokens,wte,word_embeddings}":
    modules:
      "*.{embed_tokens,wte,word_embeddings}": {output: [dp, tp, null]}
