# With SLOMet required, a missed SLO ends `inferbench run` with exit status 1.
apiVersion: inferbench.dev/v1alpha1
kind: InferenceBenchmark
metadata: {name: slo}
spec:
  model: {name: Qwen/Qwen2.5-7B-Instruct}
  endpoint:
    url: https://staging.example.com/v1
    apiKeySecret: {name: llm, key: key}  # with no cluster, INFERBENCH_API_KEY stands in for it
  scenarios:
    - name: chat
      workload:
        synthetic: {inputTokens: 512, outputTokens: 128}
      # One load only: SLOMet asks for some point that meets the SLO, so a lighter one would pass for this one.
      load: {rate: [2], duration: 2m}
  slo: {ttft: 1s, tpot: 50ms, attainment: 0.99}
  require: [Valid, SLOMet]
  seed: 0  # the workflow changes it
