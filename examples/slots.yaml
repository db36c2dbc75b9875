# This suite measures a real llama-server on a CPU, with one slot and with four. The README shows its report.
# `inferbench run` needs --claim weights=FOLDER and --claim tokenizers=FOLDER; hack/model.py fetches both.
apiVersion: inferbench.dev/v1alpha1
kind: InferenceBenchmarkSuite
metadata: {name: slots}
spec:
  template:
    model:
      name: HuggingFaceTB/SmolLM2-135M-Instruct
      source: pvc://weights/smollm2.gguf
      tokenizer: pvc://tokenizers/smollm2
    engine:
      type: llama-cpp
      maxModelLen: 512
      args: [--threads, "1"]  # one thread leaves a small machine a core for the rest
    scenarios:
      - name: chat
        workload: {synthetic: {inputTokens: 16, outputTokens: 24}}
        load: {concurrency: [1, 2, 4, 8], requests: 8}
    repeats: 5
    slo: {ttft: 2s, tpot: 150ms, attainment: 0.9, rate: 10}
    cost: {perHour: 0.05}  # an example of a core's price
  matrix:
    - {name: slots, field: engine.maxSequences, values: [1, 4]}
