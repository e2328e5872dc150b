"""The PyTorch model: Qwen3 14B in bf16, with two more layers to make it 2.5 times the budget."""

LAYERS = 42
CONFIG = {
    "vocab_size": 151936,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
# A step reads only its tokens' rows of this, so it need not cross the link.
EMBEDDING_BYTES = 2 * CONFIG["vocab_size"] * CONFIG["hidden_size"]
