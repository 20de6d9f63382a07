# Megatron's layout, on `tp`: in each block, the first linear layers are sharded on their outputs
# and the last on its input. Biases and activations follow. The batch is on `dp`, if there is one.
version: 1
optional_axes: [dp]

inputs:
  "*": [dp, ...]

when:
  # Llama and its kin, and ViT. A linear layer's weight is [out, in].
  "*.q_proj":
    parameters:
      "*.{q,k,v}_proj.weight": [tp, null]
      "*.{o,out}_proj.weight": [null, tp]
  "*.up_proj":
    parameters:
      "*.{gate,up}_proj.weight": [tp, null]
      "*.down_proj.weight": [null, tp]
  "*.fc1":
    parameters:
      "*.fc1.weight": [tp, null]
      "*.fc2.weight": [null, tp]

  # GPT-2. Its weights are [in, out], and c_attn holds q, k and v side by side: three blocks.
  "*.attn.c_attn":
    parameters:
      "*.attn.c_attn.weight": [null, [3, tp]]
      "*.mlp.c_fc.weight": [null, tp]
      "*.{attn,mlp}.c_proj.weight": [tp, null]

  # BERT
  "*.attention.self.query":
    parameters:
      "*.{query,key,value,intermediate.dense}.weight": [tp, null]
      "*.output.dense.weight": [null, tp]

  # T5
  "*.DenseReluDense":
    parameters:
      "*Attention.{q,k,v}.weight": [tp, null]
      "*.DenseReluDense.wi*.weight": [tp, null]
      "*{Attention.o,DenseReluDense.wo}.weight": [null, tp]

  # The vocabulary. The logits stay sharded.
  "*.{embed_tokens,wte,word_embeddings}":
    parameters:
      "*.{embed_tokens,wte,word_embeddings}.weight": [tp, null]
  "*.lm_head":
    parameters:
      "*.lm_head.weight": [tp, null]
