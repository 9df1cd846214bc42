"""fleet takes bare NPU hosts to an answering LLM service over SSH."""
