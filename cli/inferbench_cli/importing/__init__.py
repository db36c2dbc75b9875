"""`inferbench import`: results of `vllm bench serve`, as measurements of our own."""
