# Megatron's layout, on `tp`: in each block, the first linear layers are sharded on their outputs
# and the last on its input. Biases and activations follow. The batch is on `dp`, if there is one.
version: 1
optional_axes: [dp]

inputs:
  "*": [dp, ...]

# A linear layer's weight is [out, in]. One that holds q, k and v side by side is sharded in three
# blocks, and one that holds a gate and its values in two.
when:
  # The attention of Llama and its kin, OPT, Phi, BART, Whisper and ViT
  "*.q_proj.weight":
    parameters:
      "*.{q,k,v}_proj.weight": [tp, null]
      "*.{o_proj,out_proj,*attn.dense,attn.Wo}.weight": [null, tp]
  # That of GPT-NeoX and BLOOM, where q, k and v are grouped by head
  "*.query_key_value.weight":
    parameters:
      "*.query_key_value.weight": [tp, null]
      "*{attention,attn}.dense.weight": [null, tp]
  # That of MPT, ModernBERT and torch.nn.MultiheadAttention
  "*.{Wqkv.weight,in_proj_weight}":
    parameters:
      "*.{Wqkv.weight,in_proj_weight}": [[3, tp], null]
      "*.{Wo,out_proj}.weight": [null, tp]

  # Their feed-forward layers
  "*.up_proj.weight":
    parameters:
      "*.{gate,up}_proj.weight": [tp, null]
      "*.down_proj.weight": [null, tp]
  "*.{gate_up_proj,mlp.Wi}.weight":
    parameters:
      "*.{gate_up_proj,Wi}.weight": [[2, tp], null]
      "*.{down_proj,Wo}.weight": [null, tp]
  "*.{fc1,fc_in,linear1,dense_h_to_4h}.weight":
    parameters:
      "*.{fc1,fc_in,linear1,dense_h_to_4h}.weight": [tp, ...]
      "*.{fc2,fc_out,linear2,dense_4h_to_h}.weight": [null, tp, ...]

  # GPT-2, whose weights are [in, out]
  "*.attn.c_attn.weight":
    parameters:
      "*.attn.c_attn.weight": [null, [3, tp]]
      "*.mlp.c_fc.weight": [null, tp]
      "*.{attn,mlp}.c_proj.weight": [tp, null]

  # BERT, RoBERTa and DeBERTa
  "*.attention.self.query{,_proj}.weight":
    parameters:
      "*.attention.self.{query,key,value}{,_proj}.weight": [tp, null]
      "*.attention.output.dense.weight": [null, tp]
  "*.intermediate.dense.weight":
    parameters:
      "*.intermediate.dense.weight": [tp, null]
      "*.output.dense.weight": [null, tp]

  # DistilBERT
  "*.q_lin.weight":
    parameters:
      "*.{q_lin,k_lin,v_lin,lin1}.weight": [tp, null]
      "*.{out_lin,lin2}.weight": [null, tp]

  # T5
  "*.DenseReluDense":
    parameters:
      "*Attention.{q,k,v}.weight": [tp, null]
      "*.DenseReluDense.wi{,_0,_1}.weight": [tp, null]
      "*{Attention.o,DenseReluDense.wo}.weight": [null, tp]

  # The vocabulary. The logits stay sharded.
  "*.{embed_tokens,embed_in,wte,word_embeddings,tok_embeddings}.weight":
    parameters:
      "*.{embed_tokens,embed_in,wte,word_embeddings,tok_embeddings}.weight": [tp, null]
  "*.lm_head.weight":
    parameters:
      "*.lm_head.weight": [tp, null]
