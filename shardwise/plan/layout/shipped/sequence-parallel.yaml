# Tensor parallelism, with the activations between blocks sharded on the sequence. Each all-reduce
# becomes a reduce-scatter after a block and an all-gather before the next. Attention's output is
# annotated, and the feed-forward block follows, as it is added to that.
version: 1
extends: tensor-parallel

when:
  # Llama and its kin, OPT, Phi, BART, Whisper and ViT
  "*.q_proj":
    modules:
      "*.{o_proj,out_proj,*attn.dense,attn.Wo}": {output: [dp, tp, null]}

  # GPT-NeoX and BLOOM
  "*.query_key_value":
    modules:
      "*{attention,attn}.dense": {output: [dp, tp, null]}

  # MPT and ModernBERT
  "*.Wqkv":
    modules:
      "*.{attn.Wo,out_proj}": {output: [dp, tp, null]}

  # torch.nn.TransformerEncoderLayer, with the batch first
  "*.self_attn.in_proj_weight":
    modules:
      "*.self_attn": {output: [dp, tp, null]}

  # GPT-2
  "*.attn.c_attn":
    modules:
      "*.attn.c_proj": {output: [dp, tp, null]}

  # BERT, RoBERTa and DeBERTa
  "*.attention.self.query{,_proj}":
    modules:
      "*.attention.output.dense": {output: [dp, tp, null]}

  # DistilBERT
  "*.q_lin":
    modules:
      "*.out_lin": {output: [dp, tp, null]}

  # T5
  "*.DenseReluDense":
    modules:
      "*Attention.o": {output: [dp, tp, null]}

  "*.{embed_tokens,embed_in,wte,word_embeddings,tok_embeddings}":
    modules:
      "*.{embed_tokens,embed_in,wte,word_embeddings,tok_embeddings}": {output: [dp, tp, null]}
