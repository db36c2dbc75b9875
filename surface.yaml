# What users build on. `make generate` adds to this list and loosens it, and refuses to remove or tighten anything.
# To break something on purpose, edit its line by hand. See docs/internals/contributing.md#compatibility.
ibench: {names: [InferenceBenchmark, inferencebenchmarks], versions: [inferbench.dev/v1alpha1]}
ibench.spec: {type: object}
ibench.spec#eb1c38: {says: 'spec.endpoint is for a server that already runs: remove it, or remove spec.engine, spec.gpu and spec.model.source'}
ibench.spec#3cc036: {says: 'the fields queue, model.cacheClaim and model.trustRemoteCode are for an engine that inferbench starts, and with spec.endpoint it starts none'}
ibench.spec#37b4e4: {says: 'cost.perGpuHour needs GPUs to count: add the field gpu or endpoint.podSelector, or use cost.perHour'}
ibench.spec#5803f6: {says: 'spec.require lists NoRegression, which needs a run to compare with: add spec.baseline, such as {from: lastPassed}'}
ibench.spec#6d4d55: {says: 'spec.budget limits what inferbench starts, and with spec.endpoint it starts nothing: remove the budget'}
ibench.spec#ea0f03: {says: 'budget.gpuHours needs GPUs to count: add the field gpu, or use budget.cost with cost.perHour'}
ibench.spec#d401bb: {says: 'budget.cost needs a price: add the field cost, or use budget.gpuHours'}
ibench.spec#2c81ff: {says: 'slo.ttft and slo.tpot would apply to no request that generates tokens: give embeddings and rerank an slo.e2e'}
ibench.spec#96b5c9: {says: 'spec.slo.rate is the request rate to serve within latency limits: add slo.ttft, slo.tpot or slo.e2e'}
ibench.spec#086b3c: {says: 'spec.require lists SLOMet, which needs a latency limit: add slo.ttft, slo.tpot or slo.e2e'}
ibench.spec#80ee3a: {says: 'load.search looks for the highest load that meets an SLO, so add slo.ttft, slo.tpot or slo.e2e; only slo.e2e applies to embeddings and rerank'}
ibench.spec#75b25d: {says: 'an engine is started either to generate or for embeddings and rerank: put those in a benchmark of their own, or measure a gateway with spec.endpoint'}
ibench.spec#671349: {says: 'model.adapters is for an engine that inferbench starts: remove it, and ask spec.endpoint for an adapter with request.model'}
ibench.spec#d3b05e: {says: 'request.model must be model.name or the name of one of model.adapters, as the engine serves nothing else'}
ibench.spec#533ea6: {says: 'request.sessionHeader names a header that endpoint.headers sets too: remove one of the two'}
ibench.spec#a6a250: {says: 'endpoint.url must be a base URL: remove /responses, /messages, /embeddings or /rerank, which inferbench adds according to the field api'}
ibench.spec#475b95: {says: 'engine.nodes, engine.parallelism and engine.prefill are only for these engines: sglang, simulator, vllm'}
ibench.spec#27b95d: {says: custom cannot take engine.dtype; give the server's own flag in engine.args}
ibench.spec#99cc08: {says: custom cannot take engine.quantization; give the server's own flag in engine.args}
ibench.spec#9515b9: {says: custom cannot take engine.maxModelLen; give the server's own flag in engine.args}
ibench.spec#5f2497: {says: custom cannot take engine.maxSequences; give the server's own flag in engine.args}
ibench.spec#d28708: {says: 'custom cannot take engine.eager: true; give the server''s own flag in engine.args'}
ibench.spec#b5fbe3: {says: custom cannot take engine.prefixCaching; give the server's own flag in engine.args}
ibench.spec#5966da: {says: custom cannot take engine.speculative; give the server's own flag in engine.args}
ibench.spec#6d6159: {says: custom cannot take engine.config; give the server's own flag in engine.args}
ibench.spec#297dca: {says: custom cannot take model.adapters; give the server's own flag in engine.args}
ibench.spec#59876f: {says: custom cannot take model.revision; give the server's own flag in engine.args}
ibench.spec#ca74a4: {says: 'custom cannot take model.trustRemoteCode: true; give the server''s own flag in engine.args'}
ibench.spec#08e65b: {says: 'llama-cpp is started either for embeddings or for rerank: give each a benchmark of its own'}
ibench.spec#9d4f4c: {says: llama-cpp cannot take engine.config; use engine.args}
ibench.spec#f10a05: {says: llama-cpp cannot take engine.dtype; the GGUF file fixes it}
ibench.spec#2cea7b: {says: llama-cpp cannot take engine.quantization; the GGUF file fixes it}
ibench.spec#2bfd22: {says: llama-cpp cannot take model.revision; it downloads the main branch only}
ibench.spec#4404d8: {says: 'llama-cpp cannot take model.trustRemoteCode: true; a GGUF file holds no code'}
ibench.spec#df0e68: {says: 'llama-cpp cannot take model.adapters with api: messages; on that API it answers with the base model, whatever is asked for'}
ibench.spec#39ff70: {says: 'ollama serves only these values of api: chat, completions, responses, messages, embeddings; choose one of them, or another engine.type'}
ibench.spec#e54070: {says: 'ollama cannot take model.adapters; inferbench loads LoRA adapters only into vllm, sglang and llama-cpp'}
ibench.spec#e7e9b2: {says: ollama cannot take engine.dtype; the GGUF file or the model's tag fixes it}
ibench.spec#92fb07: {says: ollama cannot take engine.quantization; the GGUF file or the model's tag fixes it}
ibench.spec#c1a381: {says: ollama cannot take engine.prefixCaching; its prefix cache is always on}
ibench.spec#512830: {says: 'ollama cannot take engine.speculative; use llama-cpp, which serves the same files'}
ibench.spec#62a5eb: {says: ollama cannot take engine.apiKeySecret; it serves anyone who can reach its pod}
ibench.spec#05d15a: {says: 'ollama cannot take model.revision; name a tag in model.source, such as llama3.1:8b-instruct-q8_0'}
ibench.spec#aa9331: {says: 'ollama cannot take model.trustRemoteCode: true; a GGUF file holds no code'}
ibench.spec#04786f: {says: 'sglang needs a GPU: add spec.gpu, such as {model: A10G}, or choose another engine.type, or set spec.endpoint'}
ibench.spec#5b7609: {says: 'sglang is started either for embeddings or for rerank: give each a benchmark of its own'}
ibench.spec#bb0c42: {says: sglang cannot take engine.config; use engine.args}
ibench.spec#75a973: {says: 'sglang cannot take model.adapters with api: responses; on that API it answers with the base model, whatever is asked for'}
ibench.spec#3c5d5e: {says: 'sglang cannot take model.adapters with api: rerank; on that API it answers with the base model, whatever is asked for'}
ibench.spec#71136c: {says: simulator cannot take engine.config; use engine.args}
ibench.spec#934402: {says: 'tensorrt-llm needs a GPU: add spec.gpu, such as {model: A10G}, or choose another engine.type, or set spec.endpoint'}
ibench.spec#be2230: {says: 'tensorrt-llm serves only these values of api: chat, completions, responses; choose one of them, or another engine.type'}
ibench.spec#78e660: {says: 'tensorrt-llm cannot take model.adapters; inferbench loads LoRA adapters only into vllm, sglang and llama-cpp'}
ibench.spec#d2d52d: {says: tensorrt-llm cannot take engine.quantization; the checkpoint fixes it}
ibench.spec#7a980e: {says: 'tensorrt-llm cannot take engine.args: --config; it would replace inferbench''s file, so use engine.config'}
ibench.spec#d687ba: {says: 'tensorrt-llm cannot take engine.args: --extra_llm_api_options; it would replace inferbench''s file, so use engine.config'}
ibench.spec#65a042: {says: tensorrt-llm cannot take engine.apiKeySecret; it serves anyone who can reach its pod}
ibench.spec#ff799e: {says: 'tgi needs a GPU: add spec.gpu, such as {model: A10G}, or choose another engine.type, or set spec.endpoint'}
ibench.spec#e51c5e: {says: 'tgi serves only these values of api: chat, completions; choose one of them, or another engine.type'}
ibench.spec#1849ff: {says: tgi cannot take engine.config; use engine.args}
ibench.spec#dfa20f: {says: 'tgi cannot take model.adapters; inferbench loads LoRA adapters only into vllm, sglang and llama-cpp'}
ibench.spec#57feb9: {says: 'tgi cannot take engine.dtype: float32; it runs float16 or bfloat16'}
ibench.spec#d70968: {says: 'tgi cannot take engine.dtype: float16 with engine.quantization; remove engine.dtype'}
ibench.spec#7bcfb3: {says: 'tgi cannot take engine.dtype: bfloat16 with engine.quantization; remove engine.dtype'}
ibench.spec#147a80: {says: 'tgi cannot take engine.speculative.method: eagle3; use method: ngram'}
ibench.spec#feeafe: {says: 'triton needs a GPU: add spec.gpu, such as {model: A10G}, or choose another engine.type, or set spec.endpoint'}
ibench.spec#ab9c26: {says: 'triton serves only these values of api: chat, completions, embeddings; choose one of them, or another engine.type'}
ibench.spec#974bb6: {says: 'triton cannot take model.adapters; inferbench loads LoRA adapters only into vllm, sglang and llama-cpp'}
ibench.spec#ba69c8: {says: 'vllm needs a GPU: add spec.gpu, such as {model: A10G}, or choose another engine.type, or set spec.endpoint'}
ibench.spec#bdb2f6: {says: vllm cannot take engine.config; use engine.args}
ibench.spec.model: {type: object, required: true}
ibench.spec.model#b955c2: {says: 'model.revision chooses weights on the hub, but model.source names local files: remove one of the two'}
ibench.spec.model#696502: {says: 'each of model.adapters needs a name of its own, which differs from model.name'}
ibench.spec.model.name: {type: string, maxLength: 256, rule: '#8b7e88', required: true}
ibench.spec.model.revision: {type: string, maxLength: 128, rule: '#155c6d'}
ibench.spec.model.source: {type: string, maxLength: 1024, rule: '#de8a06'}
ibench.spec.model.tokenizer: {type: string, maxLength: 1024, rule: '#186d5d'}
ibench.spec.model.tokenSecret: {type: object}
ibench.spec.model.tokenSecret.name: {type: string, maxLength: 253, rule: '#c399fe', required: true}
ibench.spec.model.tokenSecret.key: {type: string, maxLength: 253, rule: '#2e6c3d', required: true}
ibench.spec.model.cacheClaim: {type: string, maxLength: 253, rule: '#c399fe'}
ibench.spec.model.trustRemoteCode: {type: boolean}
ibench.spec.model.adapters: {type: array, minItems: 1, maxItems: 64}
ibench.spec.model.adapters[]: {type: object}
ibench.spec.model.adapters[].name: {type: string, maxLength: 128, rule: '#155c6d', required: true}
ibench.spec.model.adapters[].source: {type: string, maxLength: 1024, rule: '#de8a06', required: true}
ibench.spec.engine: {type: object}
ibench.spec.engine#e8c5f5: {says: 'inferbench chooses the engine''s address: remove --host and --port from spec.engine.args'}
ibench.spec.engine#28a034: {says: 'the fields command, port and healthPath are only for engine.type: custom'}
ibench.spec.engine#336ffe: {says: 'a custom engine needs engine.image, or engine.command if it runs with no cluster'}
ibench.spec.engine.dtype: {type: string, enum: [auto, float16, bfloat16, float32]}
ibench.spec.engine.quantization: {type: string, maxLength: 64, rule: '#49fd23'}
ibench.spec.engine.maxModelLen: {type: integer, minimum: 16, maximum: 16777216}
ibench.spec.engine.maxSequences: {type: integer, minimum: 1, maximum: 65536}
ibench.spec.engine.eager: {type: boolean}
ibench.spec.engine.prefixCaching: {type: boolean}
ibench.spec.engine.speculative: {type: object}
ibench.spec.engine.speculative#f2dacc: {says: 'speculative.method: eagle3 needs a draft model in speculative.model, and speculative.method: ngram takes none'}
ibench.spec.engine.speculative.method: {type: string, enum: [ngram, eagle3], required: true}
ibench.spec.engine.speculative.tokens: {type: integer, minimum: 1, maximum: 64, default: '5'}
ibench.spec.engine.speculative.model: {type: string, maxLength: 1024, rule: '#de8a06'}
ibench.spec.engine.nodes: {type: integer, minimum: 1, maximum: 64, default: '1'}
ibench.spec.engine.parallelism: {type: object}
ibench.spec.engine.parallelism.tensor: {type: integer, minimum: 1, maximum: 4096}
ibench.spec.engine.parallelism.pipeline: {type: integer, minimum: 1, maximum: 64, default: '1'}
ibench.spec.engine.parallelism.data: {type: integer, minimum: 1, maximum: 64, default: '1'}
ibench.spec.engine.parallelism.expert: {type: boolean}
ibench.spec.engine.config: {type: object}
ibench.spec.engine.type: {type: string, enum: [custom, llama-cpp, ollama, sglang, simulator, tensorrt-llm, tgi, triton, vllm], default: vllm}
ibench.spec.engine.image: {type: string, maxLength: 512, rule: '#311019'}
ibench.spec.engine.args: {type: array, maxItems: 128}
ibench.spec.engine.args[]: {type: string, maxLength: 4096}
ibench.spec.engine.env: {type: array, maxItems: 64}
ibench.spec.engine.env[]: {type: object}
ibench.spec.engine.env[]#d1e452: {says: give only one of the fields value and valueFrom}
ibench.spec.engine.env[].name: {type: string, maxLength: 128, rule: '#a113a8', required: true}
ibench.spec.engine.env[].value: {type: string, maxLength: 4096}
ibench.spec.engine.env[].valueFrom: {type: object}
ibench.spec.engine.env[].valueFrom#b43fd9: {says: give exactly one of the fields secretKeyRef and configMapKeyRef}
ibench.spec.engine.env[].valueFrom.secretKeyRef: {type: object}
ibench.spec.engine.env[].valueFrom.secretKeyRef.name: {type: string, maxLength: 253, rule: '#c399fe', required: true}
ibench.spec.engine.env[].valueFrom.secretKeyRef.key: {type: string, maxLength: 253, rule: '#2e6c3d', required: true}
ibench.spec.engine.env[].valueFrom.configMapKeyRef: {type: object}
ibench.spec.engine.env[].valueFrom.configMapKeyRef.name: {type: string, maxLength: 253, rule: '#c399fe', required: true}
ibench.spec.engine.env[].valueFrom.configMapKeyRef.key: {type: string, maxLength: 253, rule: '#2e6c3d', required: true}
ibench.spec.engine.replicas: {type: integer, minimum: 1, maximum: 64, default: '1'}
ibench.spec.engine.router: {type: object}
ibench.spec.engine.router.type: {type: string, enum: [vllm-router, sglang-router]}
ibench.spec.engine.router.policy: {type: string, maxLength: 64, rule: '#4951c3', default: cache_aware}
ibench.spec.engine.router.image: {type: string, maxLength: 512, rule: '#311019'}
ibench.spec.engine.router.args: {type: array, maxItems: 128}
ibench.spec.engine.router.args[]: {type: string, maxLength: 4096}
ibench.spec.engine.router.podTemplate: {type: object}
ibench.spec.engine.prefill: {type: object}
ibench.spec.engine.prefill.replicas: {type: integer, minimum: 1, maximum: 64, default: '1'}
ibench.spec.engine.prefill.gpu: {type: object}
ibench.spec.engine.prefill.gpu#ac2e18: {says: 'gpu.count: 0 asks for no GPU, so remove gpu.model, gpu.mig and gpu.resource'}
ibench.spec.engine.prefill.gpu#9e567a: {says: gpu.migStrategy needs gpu.mig}
ibench.spec.engine.prefill.gpu.model: {type: string, maxLength: 63, rule: '#1637d9'}
ibench.spec.engine.prefill.gpu.count: {type: integer, minimum: 0, maximum: 64, default: '1'}
ibench.spec.engine.prefill.gpu.allocation: {type: string, enum: [device-plugin, dra], default: device-plugin}
ibench.spec.engine.prefill.gpu.mig: {type: string, maxLength: 24, rule: '#8e9988'}
ibench.spec.engine.prefill.gpu.migStrategy: {type: string, enum: [mixed, single]}
ibench.spec.engine.prefill.gpu.nodeSelector: {type: object, maxProperties: 16}
ibench.spec.engine.prefill.gpu.nodeSelector.*: {type: string, maxLength: 63}
ibench.spec.engine.prefill.gpu.resource: {type: string, maxLength: 128, rule: '#59a9db'}
ibench.spec.engine.prefill.gpu.exclusiveNode: {type: boolean}
ibench.spec.engine.prefill.nodes: {type: integer, minimum: 1, maximum: 64}
ibench.spec.engine.prefill.parallelism: {type: object}
ibench.spec.engine.prefill.parallelism.tensor: {type: integer, minimum: 1, maximum: 4096}
ibench.spec.engine.prefill.parallelism.pipeline: {type: integer, minimum: 1, maximum: 64, default: '1'}
ibench.spec.engine.prefill.parallelism.data: {type: integer, minimum: 1, maximum: 64, default: '1'}
ibench.spec.engine.prefill.parallelism.expert: {type: boolean}
ibench.spec.engine.prefill.args: {type: array, maxItems: 128}
ibench.spec.engine.prefill.args[]: {type: string, maxLength: 4096}
ibench.spec.engine.apiKeySecret: {type: object}
ibench.spec.engine.apiKeySecret.name: {type: string, maxLength: 253, rule: '#c399fe', required: true}
ibench.spec.engine.apiKeySecret.key: {type: string, maxLength: 253, rule: '#2e6c3d', required: true}
ibench.spec.engine.startupTimeout: {type: [integer, string], rule: '#1d65c7', default: 20m}
ibench.spec.engine.command: {type: array, maxItems: 128}
ibench.spec.engine.command[]: {type: string, maxLength: 4096}
ibench.spec.engine.port: {type: integer, minimum: 1, maximum: 65535}
ibench.spec.engine.healthPath: {type: string, maxLength: 256, rule: '#54433d'}
ibench.spec.engine.podTemplate: {type: object}
ibench.spec.endpoint: {type: object}
ibench.spec.endpoint#09eded: {says: 'endpoint.caConfigMap needs an endpoint.url that starts with https://'}
ibench.spec.endpoint#1fb244: {says: 'endpoint.perPod and endpoint.podPort need the server''s pods: add endpoint.resource or endpoint.podSelector'}
ibench.spec.endpoint.url: {type: string, maxLength: 1024, rule: '#c39a7b', required: true}
ibench.spec.endpoint.apiKeySecret: {type: object}
ibench.spec.endpoint.apiKeySecret.name: {type: string, maxLength: 253, rule: '#c399fe', required: true}
ibench.spec.endpoint.apiKeySecret.key: {type: string, maxLength: 253, rule: '#2e6c3d', required: true}
ibench.spec.endpoint.caConfigMap: {type: object}
ibench.spec.endpoint.caConfigMap.name: {type: string, maxLength: 253, rule: '#c399fe', required: true}
ibench.spec.endpoint.caConfigMap.key: {type: string, maxLength: 253, rule: '#2e6c3d', required: true}
ibench.spec.endpoint.headers: {type: array, maxItems: 16}
ibench.spec.endpoint.headers[]: {type: object}
ibench.spec.endpoint.headers[].name: {type: string, maxLength: 128, rule: '#1a6a04', required: true}
ibench.spec.endpoint.headers[].value: {type: string, maxLength: 4096, rule: '#f2c62c', required: true}
ibench.spec.endpoint.podSelector: {type: object, maxProperties: 16}
ibench.spec.endpoint.podSelector.*: {type: string, maxLength: 63}
ibench.spec.endpoint.resource: {type: object}
ibench.spec.endpoint.resource#31d3bd: {says: 'apiVersion must have the group of its kind: apps for Deployment, leaderworkerset.x-k8s.io for LeaderWorkerSet, serving.kserve.io for LLMInferenceService, serving.kserve.io for InferenceService, nvidia.com for DynamoGraphDeployment'}
ibench.spec.endpoint.resource.name: {type: string, maxLength: 253, rule: '#c399fe', required: true}
ibench.spec.endpoint.resource.apiVersion: {type: string, maxLength: 317, rule: '#898739', required: true}
ibench.spec.endpoint.resource.kind: {type: string, enum: [Deployment, LeaderWorkerSet, LLMInferenceService, InferenceService, DynamoGraphDeployment], required: true}
ibench.spec.endpoint.perPod: {type: boolean}
ibench.spec.endpoint.podPort: {type: integer, minimum: 1, maximum: 65535}
ibench.spec.gpu: {type: object}
ibench.spec.gpu#ac2e18: {says: 'gpu.count: 0 asks for no GPU, so remove gpu.model, gpu.mig and gpu.resource'}
ibench.spec.gpu#9e567a: {says: gpu.migStrategy needs gpu.mig}
ibench.spec.gpu.model: {type: string, maxLength: 63, rule: '#1637d9'}
ibench.spec.gpu.count: {type: integer, minimum: 0, maximum: 64, default: '1'}
ibench.spec.gpu.allocation: {type: string, enum: [device-plugin, dra], default: device-plugin}
ibench.spec.gpu.mig: {type: string, maxLength: 24, rule: '#8e9988'}
ibench.spec.gpu.migStrategy: {type: string, enum: [mixed, single]}
ibench.spec.gpu.nodeSelector: {type: object, maxProperties: 16}
ibench.spec.gpu.nodeSelector.*: {type: string, maxLength: 63}
ibench.spec.gpu.resource: {type: string, maxLength: 128, rule: '#59a9db'}
ibench.spec.gpu.exclusiveNode: {type: boolean}
ibench.spec.scenarios: {type: array, minItems: 1, maxItems: 16, rule: '#813b3c'}
ibench.spec.scenarios[]: {type: object}
ibench.spec.scenarios[]#9a2aec: {says: 'load.speed scales a trace''s arrival times: add workload.trace, or use load.rate'}
ibench.spec.scenarios[]#088937: {says: 'a search over speed scales a trace''s arrival times: add workload.trace, or use search.over: rate'}
ibench.spec.scenarios[]#dad932: {says: 'the format weka does not say when its sessions began, so it has no speed: use load.concurrency or load.rate'}
ibench.spec.scenarios[]#dbc7af: {says: 'load.maxInFlight applies only to an open loop: add load.rate, or remove load.maxInFlight'}
ibench.spec.scenarios[]#7fb53b: {says: 'load.requests must be at least the highest concurrency, which is 64 by default'}
ibench.spec.scenarios[]#51e003: {says: 'the rows of workload.trace decide what each class sends and how often: remove workload and weight from the entries of mix'}
ibench.spec.scenarios[]#e51fe3: {says: 'a mix over a trace needs rows that name their class: add workload.trace.columns.class'}
ibench.spec.scenarios[]#b42dd8: {says: 'trace.columns.class chooses each row''s entry of mix: add a mix, or remove it'}
ibench.spec.scenarios[]#7cff87: {says: each value of trace.classes must be the name of an entry of the scenario's mix}
ibench.spec.scenarios[]#c3acc5: {says: 'every class of the mix has its own api, so the scenario''s has no effect: remove it'}
ibench.spec.scenarios[]#d1ccd8: {says: 'every class of the mix has its own workload, so the scenario''s has no effect: remove it'}
ibench.spec.scenarios[]#3a02b5: {says: 'every class of the mix has its own slo, so the scenario''s limits have no effect: keep only its slo.rate'}
ibench.spec.scenarios[]#f21c08: {says: 'slo.rate is the request rate to serve within latency limits: add slo.ttft, slo.tpot or slo.e2e'}
ibench.spec.scenarios[]#9aa7ca: {says: 'embeddings and rerank generate no tokens, so their workload takes no outputTokens, turns, multiTurn or needle'}
ibench.spec.scenarios[]#c439a8: {says: 'synthetic.images are sent in messages, so they need api: chat, responses or messages'}
ibench.spec.scenarios[]#57712a: {says: 'synthetic.batchSize needs api: embeddings or rerank; to batch other requests, raise load.concurrency'}
ibench.spec.scenarios[]#81dab8: {says: 'rerank needs a query and documents, which a dataset does not hold: use workload.synthetic or workload.trace'}
ibench.spec.scenarios[]#25b401: {says: 'request.temperature has no effect on embeddings and rerank, which generate no tokens: remove it'}
ibench.spec.scenarios[]#a11aad: {says: 'request.ignoreEos has no effect on embeddings and rerank, which generate no tokens: remove it'}
ibench.spec.scenarios[]#03250d: {says: 'request.jsonSchema has no effect on embeddings and rerank, which generate no tokens: remove it'}
ibench.spec.scenarios[]#d5d45c: {says: 'request.maxTokensField is only for api: chat or completions'}
ibench.spec.scenarios[]#c6c8b4: {says: 'slo.ttft and slo.tpot would apply to no request that generates tokens: give embeddings and rerank an slo.e2e'}
ibench.spec.scenarios[].name: {type: string, maxLength: 63, rule: '#08708f', required: true}
ibench.spec.scenarios[].api: {type: string, enum: [chat, completions, responses, messages, embeddings, rerank], default: chat}
ibench.spec.scenarios[].workload: {type: object}
ibench.spec.scenarios[].workload#49fe68: {says: 'give only one of the fields synthetic, dataset and trace'}
ibench.spec.scenarios[].workload.synthetic: {type: object}
ibench.spec.scenarios[].workload.synthetic#208320: {says: 'synthetic.needle works only with a single turn: remove synthetic.needle or synthetic.turns'}
ibench.spec.scenarios[].workload.synthetic#e42580: {says: synthetic.prefixGroups needs synthetic.sharedPrefixTokens}
ibench.spec.scenarios[].workload.synthetic#ea6c2c: {says: synthetic.keepPool needs synthetic.pool}
ibench.spec.scenarios[].workload.synthetic#001ab6: {says: 'synthetic.thinkTime is the pause between turns, so set synthetic.turns to 2 or more'}
ibench.spec.scenarios[].workload.synthetic.inputTokens: {type: [integer, string], maxLength: 32, rule: '#ff590d', default: '128'}
ibench.spec.scenarios[].workload.synthetic.outputTokens: {type: [integer, string], maxLength: 32, rule: '#ff590d', default: '128'}
ibench.spec.scenarios[].workload.synthetic.sharedPrefixTokens: {type: integer, minimum: 0, maximum: 1048576, default: '0'}
ibench.spec.scenarios[].workload.synthetic.prefixGroups: {type: integer, minimum: 1, maximum: 100000, default: '1'}
ibench.spec.scenarios[].workload.synthetic.turns: {type: integer, minimum: 1, maximum: 1000, default: '1'}
ibench.spec.scenarios[].workload.synthetic.thinkTime: {type: [integer, string], rule: '#99fa14', default: 0s}
ibench.spec.scenarios[].workload.synthetic.needle: {type: boolean}
ibench.spec.scenarios[].workload.synthetic.prompts: {type: integer, minimum: 1, maximum: 10000000}
ibench.spec.scenarios[].workload.synthetic.pool: {type: string, maxLength: 63, rule: '#08708f'}
ibench.spec.scenarios[].workload.synthetic.keepPool: {type: boolean}
ibench.spec.scenarios[].workload.synthetic.batchSize: {type: integer, minimum: 1, maximum: 2048}
ibench.spec.scenarios[].workload.synthetic.images: {type: object}
ibench.spec.scenarios[].workload.synthetic.images.count: {type: integer, minimum: 1, maximum: 32, default: '1'}
ibench.spec.scenarios[].workload.synthetic.images.width: {type: integer, minimum: 16, maximum: 4096, default: '512'}
ibench.spec.scenarios[].workload.synthetic.images.height: {type: integer, minimum: 16, maximum: 4096, default: '512'}
ibench.spec.scenarios[].workload.dataset: {type: object}
ibench.spec.scenarios[].workload.dataset#3eafd6: {says: 'dataset.column is only for the formats jsonl, csv and parquet'}
ibench.spec.scenarios[].workload.dataset#797dd3: {says: 'dataset.multiTurn is not for the format csv, whose rows hold one prompt each'}
ibench.spec.scenarios[].workload.dataset.url: {type: string, maxLength: 2048, rule: '#3f4113', required: true}
ibench.spec.scenarios[].workload.dataset.format: {type: string, enum: [sharegpt, openai, jsonl, csv, parquet], required: true}
ibench.spec.scenarios[].workload.dataset.column: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.dataset.outputTokens: {type: [integer, string], maxLength: 32, rule: '#ff590d'}
ibench.spec.scenarios[].workload.dataset.multiTurn: {type: boolean}
ibench.spec.scenarios[].workload.dataset.reusePrompts: {type: boolean}
ibench.spec.scenarios[].workload.trace: {type: object}
ibench.spec.scenarios[].workload.trace#9d12d8: {says: 'the format columns needs trace.columns with time (or endTime and duration), and with messages, prompt or inputTokens'}
ibench.spec.scenarios[].workload.trace#0f27e7: {says: 'this format has its own columns, so trace.columns takes only model, session and class: remove the others, or use the format columns'}
ibench.spec.scenarios[].workload.trace#2c8e1f: {says: 'trace.fileType is only for the formats litellm, otel, weka and columns'}
ibench.spec.scenarios[].workload.trace#00a3c4: {says: 'this format does not say which requests form a session: add trace.columns.session'}
ibench.spec.scenarios[].workload.trace#cd4ae9: {says: 'the format weka times each request only within its session: remove trace.sessions'}
ibench.spec.scenarios[].workload.trace#7f1dd5: {says: 'trace.maxPause shortens the pauses within sessions: remove it, or replay sessions with trace.sessions or trace.columns.session'}
ibench.spec.scenarios[].workload.trace.url: {type: string, maxLength: 2048, rule: '#3f4113', required: true}
ibench.spec.scenarios[].workload.trace.format: {type: string, enum: [mooncake, azure, burstgpt, bailian, weka, litellm, otel, columns], required: true}
ibench.spec.scenarios[].workload.trace.columns: {type: object}
ibench.spec.scenarios[].workload.trace.columns#aa0cf8: {says: 'give both of the fields duration and durationUnit, or neither'}
ibench.spec.scenarios[].workload.trace.columns.time: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.endTime: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.duration: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.timeUnit: {type: string, enum: [s, ms, us, ns]}
ibench.spec.scenarios[].workload.trace.columns.durationUnit: {type: string, enum: [s, ms, us, ns]}
ibench.spec.scenarios[].workload.trace.columns.inputTokens: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.outputTokens: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.messages: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.prompt: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.tools: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.model: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.session: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.columns.class: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].workload.trace.fileType: {type: string, enum: [jsonl, csv, parquet]}
ibench.spec.scenarios[].workload.trace.sessions: {type: boolean}
ibench.spec.scenarios[].workload.trace.maxPause: {type: [integer, string], rule: '#99fa14'}
ibench.spec.scenarios[].workload.trace.classes: {type: object, minProperties: 1, maxProperties: 64}
ibench.spec.scenarios[].workload.trace.classes.*: {type: string, maxLength: 63, rule: '#08708f'}
ibench.spec.scenarios[].workload.trace.reusePrompts: {type: boolean}
ibench.spec.scenarios[].request: {type: object}
ibench.spec.scenarios[].request.temperature: {type: number, minimum: 0, maximum: 2, default: '0'}
ibench.spec.scenarios[].request.ignoreEos: {type: boolean}
ibench.spec.scenarios[].request.maxTokensField: {type: string, enum: [max_tokens, max_completion_tokens], default: max_tokens}
ibench.spec.scenarios[].request.stream: {type: boolean, default: 'true'}
ibench.spec.scenarios[].request.timeout: {type: [integer, string], rule: '#1d65c7', default: 10m}
ibench.spec.scenarios[].request.jsonSchema: {type: string, maxLength: 65536}
ibench.spec.scenarios[].request.extraBody: {type: object}
ibench.spec.scenarios[].request.model: {type: string, maxLength: 256, rule: '#8b7e88'}
ibench.spec.scenarios[].request.sessionHeader: {type: string, maxLength: 128, rule: '#c4e16c'}
ibench.spec.scenarios[].mix: {type: array, minItems: 1, maxItems: 8, rule: '#813b3c'}
ibench.spec.scenarios[].mix[]: {type: object}
ibench.spec.scenarios[].mix[]#ebcb7b: {says: 'a trace has its own timing, so it cannot be one class of a mix: make it the scenario''s workload, and its rows choose their classes'}
ibench.spec.scenarios[].mix[]#06ea82: {says: 'slo.rate is the demand for the whole mix: move it to the slo of the scenario or the benchmark'}
ibench.spec.scenarios[].mix[].name: {type: string, maxLength: 63, rule: '#08708f', required: true}
ibench.spec.scenarios[].mix[].weight: {type: number, rule: '#2f525e'}
ibench.spec.scenarios[].mix[].api: {type: string, enum: [chat, completions, responses, messages, embeddings, rerank]}
ibench.spec.scenarios[].mix[].workload: {type: object}
ibench.spec.scenarios[].mix[].workload#49fe68: {says: 'give only one of the fields synthetic, dataset and trace'}
ibench.spec.scenarios[].mix[].workload.synthetic: {type: object}
ibench.spec.scenarios[].mix[].workload.synthetic#208320: {says: 'synthetic.needle works only with a single turn: remove synthetic.needle or synthetic.turns'}
ibench.spec.scenarios[].mix[].workload.synthetic#e42580: {says: synthetic.prefixGroups needs synthetic.sharedPrefixTokens}
ibench.spec.scenarios[].mix[].workload.synthetic#ea6c2c: {says: synthetic.keepPool needs synthetic.pool}
ibench.spec.scenarios[].mix[].workload.synthetic#001ab6: {says: 'synthetic.thinkTime is the pause between turns, so set synthetic.turns to 2 or more'}
ibench.spec.scenarios[].mix[].workload.synthetic.inputTokens: {type: [integer, string], maxLength: 32, rule: '#ff590d', default: '128'}
ibench.spec.scenarios[].mix[].workload.synthetic.outputTokens: {type: [integer, string], maxLength: 32, rule: '#ff590d', default: '128'}
ibench.spec.scenarios[].mix[].workload.synthetic.sharedPrefixTokens: {type: integer, minimum: 0, maximum: 1048576, default: '0'}
ibench.spec.scenarios[].mix[].workload.synthetic.prefixGroups: {type: integer, minimum: 1, maximum: 100000, default: '1'}
ibench.spec.scenarios[].mix[].workload.synthetic.turns: {type: integer, minimum: 1, maximum: 1000, default: '1'}
ibench.spec.scenarios[].mix[].workload.synthetic.thinkTime: {type: [integer, string], rule: '#99fa14', default: 0s}
ibench.spec.scenarios[].mix[].workload.synthetic.needle: {type: boolean}
ibench.spec.scenarios[].mix[].workload.synthetic.prompts: {type: integer, minimum: 1, maximum: 10000000}
ibench.spec.scenarios[].mix[].workload.synthetic.pool: {type: string, maxLength: 63, rule: '#08708f'}
ibench.spec.scenarios[].mix[].workload.synthetic.keepPool: {type: boolean}
ibench.spec.scenarios[].mix[].workload.synthetic.batchSize: {type: integer, minimum: 1, maximum: 2048}
ibench.spec.scenarios[].mix[].workload.synthetic.images: {type: object}
ibench.spec.scenarios[].mix[].workload.synthetic.images.count: {type: integer, minimum: 1, maximum: 32, default: '1'}
ibench.spec.scenarios[].mix[].workload.synthetic.images.width: {type: integer, minimum: 16, maximum: 4096, default: '512'}
ibench.spec.scenarios[].mix[].workload.synthetic.images.height: {type: integer, minimum: 16, maximum: 4096, default: '512'}
ibench.spec.scenarios[].mix[].workload.dataset: {type: object}
ibench.spec.scenarios[].mix[].workload.dataset#3eafd6: {says: 'dataset.column is only for the formats jsonl, csv and parquet'}
ibench.spec.scenarios[].mix[].workload.dataset#797dd3: {says: 'dataset.multiTurn is not for the format csv, whose rows hold one prompt each'}
ibench.spec.scenarios[].mix[].workload.dataset.url: {type: string, maxLength: 2048, rule: '#3f4113', required: true}
ibench.spec.scenarios[].mix[].workload.dataset.format: {type: string, enum: [sharegpt, openai, jsonl, csv, parquet], required: true}
ibench.spec.scenarios[].mix[].workload.dataset.column: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.dataset.outputTokens: {type: [integer, string], maxLength: 32, rule: '#ff590d'}
ibench.spec.scenarios[].mix[].workload.dataset.multiTurn: {type: boolean}
ibench.spec.scenarios[].mix[].workload.dataset.reusePrompts: {type: boolean}
ibench.spec.scenarios[].mix[].workload.trace: {type: object}
ibench.spec.scenarios[].mix[].workload.trace#9d12d8: {says: 'the format columns needs trace.columns with time (or endTime and duration), and with messages, prompt or inputTokens'}
ibench.spec.scenarios[].mix[].workload.trace#0f27e7: {says: 'this format has its own columns, so trace.columns takes only model, session and class: remove the others, or use the format columns'}
ibench.spec.scenarios[].mix[].workload.trace#2c8e1f: {says: 'trace.fileType is only for the formats litellm, otel, weka and columns'}
ibench.spec.scenarios[].mix[].workload.trace#00a3c4: {says: 'this format does not say which requests form a session: add trace.columns.session'}
ibench.spec.scenarios[].mix[].workload.trace#cd4ae9: {says: 'the format weka times each request only within its session: remove trace.sessions'}
ibench.spec.scenarios[].mix[].workload.trace#7f1dd5: {says: 'trace.maxPause shortens the pauses within sessions: remove it, or replay sessions with trace.sessions or trace.columns.session'}
ibench.spec.scenarios[].mix[].workload.trace.url: {type: string, maxLength: 2048, rule: '#3f4113', required: true}
ibench.spec.scenarios[].mix[].workload.trace.format: {type: string, enum: [mooncake, azure, burstgpt, bailian, weka, litellm, otel, columns], required: true}
ibench.spec.scenarios[].mix[].workload.trace.columns: {type: object}
ibench.spec.scenarios[].mix[].workload.trace.columns#aa0cf8: {says: 'give both of the fields duration and durationUnit, or neither'}
ibench.spec.scenarios[].mix[].workload.trace.columns.time: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.endTime: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.duration: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.timeUnit: {type: string, enum: [s, ms, us, ns]}
ibench.spec.scenarios[].mix[].workload.trace.columns.durationUnit: {type: string, enum: [s, ms, us, ns]}
ibench.spec.scenarios[].mix[].workload.trace.columns.inputTokens: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.outputTokens: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.messages: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.prompt: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.tools: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.model: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.session: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.columns.class: {type: string, minLength: 1, maxLength: 256}
ibench.spec.scenarios[].mix[].workload.trace.fileType: {type: string, enum: [jsonl, csv, parquet]}
ibench.spec.scenarios[].mix[].workload.trace.sessions: {type: boolean}
ibench.spec.scenarios[].mix[].workload.trace.maxPause: {type: [integer, string], rule: '#99fa14'}
ibench.spec.scenarios[].mix[].workload.trace.classes: {type: object, minProperties: 1, maxProperties: 64}
ibench.spec.scenarios[].mix[].workload.trace.classes.*: {type: string, maxLength: 63, rule: '#08708f'}
ibench.spec.scenarios[].mix[].workload.trace.reusePrompts: {type: boolean}
ibench.spec.scenarios[].mix[].request: {type: object}
ibench.spec.scenarios[].mix[].request.temperature: {type: number, minimum: 0, maximum: 2, default: '0'}
ibench.spec.scenarios[].mix[].request.ignoreEos: {type: boolean}
ibench.spec.scenarios[].mix[].request.maxTokensField: {type: string, enum: [max_tokens, max_completion_tokens], default: max_tokens}
ibench.spec.scenarios[].mix[].request.stream: {type: boolean, default: 'true'}
ibench.spec.scenarios[].mix[].request.timeout: {type: [integer, string], rule: '#1d65c7', default: 10m}
ibench.spec.scenarios[].mix[].request.jsonSchema: {type: string, maxLength: 65536}
ibench.spec.scenarios[].mix[].request.extraBody: {type: object}
ibench.spec.scenarios[].mix[].request.model: {type: string, maxLength: 256, rule: '#8b7e88'}
ibench.spec.scenarios[].mix[].request.sessionHeader: {type: string, maxLength: 128, rule: '#c4e16c'}
ibench.spec.scenarios[].mix[].slo: {type: object}
ibench.spec.scenarios[].mix[].slo#ccbb99: {says: 'slo.attainment needs a latency limit: add slo.ttft, slo.tpot or slo.e2e'}
ibench.spec.scenarios[].mix[].slo.ttft: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.scenarios[].mix[].slo.tpot: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.scenarios[].mix[].slo.e2e: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.scenarios[].mix[].slo.attainment: {type: number, rule: '#b611ef', default: '0.99'}
ibench.spec.scenarios[].mix[].slo.rate: {type: number, rule: '#6112c4'}
ibench.spec.scenarios[].load: {type: object}
ibench.spec.scenarios[].load#f46ec4: {says: 'give only one of the fields concurrency, rate, search, speed and stages'}
ibench.spec.scenarios[].load#d953c9: {says: give only one of the fields duration and requests}
ibench.spec.scenarios[].load#d2b980: {says: 'load.stages decide how long the point lasts: remove load.duration and load.requests'}
ibench.spec.scenarios[].load#cb36b2: {says: 'load.requests must be at least the highest value in load.concurrency, or that load is never reached'}
ibench.spec.scenarios[].load#19f85c: {says: 'load.requests must be at least load.search.max, or that concurrency is never reached'}
ibench.spec.scenarios[].load#33ee55: {says: 'load.arrivals and load.burstiness apply only to a request rate: add load.rate, or a load.search over the rate'}
ibench.spec.scenarios[].load#507f48: {says: 'load.arrivals: gamma needs load.burstiness, and no other value of load.arrivals takes it'}
ibench.spec.scenarios[].load.concurrency: {type: array, minItems: 1, maxItems: 32, rule: '#515867'}
ibench.spec.scenarios[].load.concurrency[]: {type: integer, minimum: 1, maximum: 16384}
ibench.spec.scenarios[].load.rate: {type: array, minItems: 1, maxItems: 32, rule: '#515867'}
ibench.spec.scenarios[].load.rate[]: {type: number, rule: '#80af95'}
ibench.spec.scenarios[].load.search: {type: object}
ibench.spec.scenarios[].load.search#cfb1eb: {says: 'search.min must be below search.max; they default to 1 and 200, or to 0.5 and 32 for a speed'}
ibench.spec.scenarios[].load.search#9dd841: {says: 'with search.over: concurrency, search.min and search.max must be whole numbers up to 16384'}
ibench.spec.scenarios[].load.search.over: {type: string, enum: [rate, concurrency, speed], default: rate}
ibench.spec.scenarios[].load.search.min: {type: number, rule: '#80af95', default: '1'}
ibench.spec.scenarios[].load.search.max: {type: number, rule: '#80af95', default: '200'}
ibench.spec.scenarios[].load.search.precision: {type: number, rule: '#f49a5c', default: '0.05'}
ibench.spec.scenarios[].load.search.start: {type: number, rule: '#80af95'}
ibench.spec.scenarios[].load.search.giveUpBelow: {type: number, rule: '#80af95'}
ibench.spec.scenarios[].load.search.giveUpBelowRate: {type: number, rule: '#80af95'}
ibench.spec.scenarios[].load.speed: {type: array, minItems: 1, maxItems: 32, rule: '#515867'}
ibench.spec.scenarios[].load.speed[]: {type: number, rule: '#80af95'}
ibench.spec.scenarios[].load.stages: {type: array, minItems: 1, maxItems: 32, rule: '#0d6683'}
ibench.spec.scenarios[].load.stages[]: {type: object}
ibench.spec.scenarios[].load.stages[].rate: {type: number, rule: '#80af95', required: true}
ibench.spec.scenarios[].load.stages[].duration: {type: [integer, string], rule: '#1d65c7', required: true}
ibench.spec.scenarios[].load.stages[].ramp: {type: boolean}
ibench.spec.scenarios[].load.arrivals: {type: string, enum: [poisson, constant, gamma]}
ibench.spec.scenarios[].load.burstiness: {type: number, rule: '#41fdd6'}
ibench.spec.scenarios[].load.maxInFlight: {type: integer, minimum: 1, maximum: 16384}
ibench.spec.scenarios[].load.duration: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.scenarios[].load.requests: {type: integer, minimum: 1, maximum: 10000000}
ibench.spec.scenarios[].load.warmup: {type: [integer, string], rule: '#99fa14'}
ibench.spec.scenarios[].load.maxErrorRate: {type: number, rule: '#b611ef', default: '0.2'}
ibench.spec.scenarios[].slo: {type: object}
ibench.spec.scenarios[].slo#ccbb99: {says: 'slo.attainment needs a latency limit: add slo.ttft, slo.tpot or slo.e2e'}
ibench.spec.scenarios[].slo.ttft: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.scenarios[].slo.tpot: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.scenarios[].slo.e2e: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.scenarios[].slo.attainment: {type: number, rule: '#b611ef', default: '0.99'}
ibench.spec.scenarios[].slo.rate: {type: number, rule: '#6112c4'}
ibench.spec.scenarios[].repeats: {type: integer, minimum: 1, maximum: 30}
ibench.spec.slo: {type: object}
ibench.spec.slo#ccbb99: {says: 'slo.attainment needs a latency limit: add slo.ttft, slo.tpot or slo.e2e'}
ibench.spec.slo.ttft: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.slo.tpot: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.slo.e2e: {type: [integer, string], rule: '#1d65c7'}
ibench.spec.slo.attainment: {type: number, rule: '#b611ef', default: '0.99'}
ibench.spec.slo.rate: {type: number, rule: '#6112c4'}
ibench.spec.repeats: {type: integer, minimum: 1, maximum: 30, default: '1'}
ibench.spec.seed: {type: integer, minimum: 0, maximum: 2147483647, default: '0'}
ibench.spec.cost: {type: object}
ibench.spec.cost#e40736: {says: give exactly one of the fields perGpuHour and perHour}
ibench.spec.cost#f71c2b: {says: 'cost.perPrefillGpuHour needs cost.perGpuHour, which is the price of the other GPUs'}
ibench.spec.cost.perGpuHour: {type: number, rule: '#66f95d'}
ibench.spec.cost.perPrefillGpuHour: {type: number, rule: '#66f95d'}
ibench.spec.cost.perHour: {type: number, rule: '#66f95d'}
ibench.spec.cost.currency: {type: string, maxLength: 8, rule: '#815143', default: USD}
ibench.spec.telemetry: {type: object}
ibench.spec.telemetry#c4905d: {says: 'telemetry.url points to an exporter, so telemetry.source must be auto, dcgm or amd'}
ibench.spec.telemetry.source: {type: string, enum: [auto, dcgm, amd, nvml, none], default: auto}
ibench.spec.telemetry.url: {type: string, maxLength: 1024, rule: '#599e31'}
ibench.spec.loadgen: {type: object}
ibench.spec.loadgen#c93b14: {says: loadgen.maxReplicas must be at least loadgen.replicas}
ibench.spec.loadgen.replicas: {type: integer, minimum: 1, maximum: 32, default: '1'}
ibench.spec.loadgen.maxReplicas: {type: integer, minimum: 1, maximum: 32}
ibench.spec.loadgen.podTemplate: {type: object}
ibench.spec.artifacts: {type: object}
ibench.spec.artifacts.url: {type: string, maxLength: 1024, rule: '#bc5151', required: true}
ibench.spec.artifacts.envFromSecret: {type: string, maxLength: 253, rule: '#c399fe'}
ibench.spec.baseline: {type: object}
ibench.spec.baseline.from: {type: string, maxLength: 1024, rule: '#f953b5', default: lastPassed}
ibench.spec.baseline.required: {type: boolean}
ibench.spec.baseline.tolerance: {type: number, rule: '#77d93e', default: '0.05'}
ibench.spec.baseline.metrics: {type: array, minItems: 1, maxItems: 27, default: '["throughput.outputTokensPerSecond", "ttftMs.p50", "tpotMs.p50"]'}
ibench.spec.baseline.metrics[]: {type: string, enum: [throughput.requestsPerSecond, throughput.inputsPerSecond, throughput.outputTokensPerSecond, throughput.outputTokensPerSecondPerGpu, ttftMs.mean, ttftMs.p50, ttftMs.p90, ttftMs.p95, ttftMs.p99, tpotMs.mean, tpotMs.p50, tpotMs.p90, tpotMs.p95, tpotMs.p99, itlMs.mean, itlMs.p50, itlMs.p90, itlMs.p95, itlMs.p99, e2eMs.mean, e2eMs.p50, e2eMs.p90, e2eMs.p95, e2eMs.p99, goodput.attainment, goodput.requestsPerSecond, gpu.joulesPerOutputToken]}
ibench.spec.require: {type: array, maxItems: 3, default: '["Valid"]'}
ibench.spec.require[]: {type: string, enum: [Valid, SLOMet, NoRegression]}
ibench.spec.imagePullSecrets: {type: array, maxItems: 8}
ibench.spec.imagePullSecrets[]: {type: object}
ibench.spec.imagePullSecrets[].name: {type: string, maxLength: 253, rule: '#c399fe', required: true}
ibench.spec.queue: {type: string, maxLength: 63, rule: '#08befc'}
ibench.spec.pendingTimeout: {type: [integer, string], rule: '#1d65c7', default: 2h}
ibench.spec.timeout: {type: [integer, string], rule: '#1d65c7', default: 6h}
ibench.spec.budget: {type: object}
ibench.spec.budget#384b78: {says: give exactly one of the fields gpuHours and cost}
ibench.spec.budget.gpuHours: {type: number, rule: '#4a82e6'}
ibench.spec.budget.cost: {type: number, rule: '#66f95d'}
ibench.spec.retries: {type: integer, minimum: 0, maximum: 10, default: '2'}
ibench.spec.runId: {type: [integer, string]}
ibench.spec.schedule: {type: string, maxLength: 128, rule: '#b5e5e1'}
ibench.spec.suspend: {type: boolean}
ibench.status: {type: object}
ibench.status.observedGeneration: {type: integer}
ibench.status.phase: {type: string, enum: [Pending, Starting, Running, Succeeded, Failed, Suspended]}
ibench.status.message: {type: string}
ibench.status.progress: {type: string}
ibench.status.conditions: {type: array}
ibench.status.conditions[]: {type: object}
ibench.status.conditions[].type: {type: string, required: true}
ibench.status.conditions[].status: {type: string, enum: ['True', 'False', Unknown], required: true}
ibench.status.conditions[].reason: {type: string, required: true}
ibench.status.conditions[].message: {type: string, required: true}
ibench.status.conditions[].lastTransitionTime: {type: string, format: date-time, required: true}
ibench.status.nextRunAt: {type: string, format: date-time}
ibench.status.run: {type: object}
ibench.status.run.id: {type: string, required: true}
ibench.status.run.specHash: {type: string, required: true}
ibench.status.run.planHash: {type: string}
ibench.status.run.attempt: {type: integer, minimum: 1, required: true}
ibench.status.run.scheduledFor: {type: string, format: date-time}
ibench.status.run.startedAt: {type: string, format: date-time, required: true}
ibench.status.run.finishedAt: {type: string, format: date-time}
ibench.status.run.suspendedAt: {type: string, format: date-time}
ibench.status.run.resumedAt: {type: string, format: date-time}
ibench.status.run.suspendedSeconds: {type: integer, default: '0'}
ibench.status.run.passed: {type: boolean}
ibench.status.run.lastPassed: {type: string}
ibench.status.run.energyJoules: {type: number}
ibench.status.run.spend: {type: object}
ibench.status.run.spend.gpuSeconds: {type: number, default: '0'}
ibench.status.run.spend.cost: {type: number}
ibench.status.run.spend.currency: {type: string}
ibench.status.run.spend.startupSeconds: {type: number, default: '0'}
ibench.status.run.spend.warmupSeconds: {type: number, default: '0'}
ibench.status.run.spend.measuringSeconds: {type: number, default: '0'}
ibench.status.run.spend.otherSeconds: {type: number, default: '0'}
ibench.status.run.meter: {type: object}
ibench.status.run.meter.engineSeconds: {type: number, default: '0'}
ibench.status.run.meter.engineStartupSeconds: {type: number, default: '0'}
ibench.status.run.meter.prefillSeconds: {type: number, default: '0'}
ibench.status.run.meter.prefillStartupSeconds: {type: number, default: '0'}
ibench.status.run.meter.holds: {type: array}
ibench.status.run.meter.holds[]: {type: object}
ibench.status.run.meter.holds[].id: {type: string, required: true}
ibench.status.run.meter.holds[].prefill: {type: boolean}
ibench.status.run.meter.holds[].since: {type: string, format: date-time, required: true}
ibench.status.run.meter.holds[].readyAt: {type: string, format: date-time}
ibench.status.run.meter.holds[].stoppedAt: {type: string, format: date-time}
ibench.status.run.meter.holds[].endsBy: {type: string, format: date-time}
ibench.status.run.meter.holds[].until: {type: string, format: date-time}
ibench.status.run.meter.claimedAt: {type: string, format: date-time}
ibench.status.run.meter.countedAt: {type: string, format: date-time}
ibench.status.run.meter.partial: {type: boolean}
ibench.status.run.loadgenPodUids: {type: array}
ibench.status.run.loadgenPodUids[]: {type: string}
ibench.status.run.loadgenSilentSince: {type: string, format: date-time}
ibench.status.run.growth: {type: object}
ibench.status.run.growth.pods: {type: integer, required: true}
ibench.status.run.growth.processes: {type: integer, default: '0'}
ibench.status.run.growth.wantedPods: {type: integer}
ibench.status.run.growth.point: {type: string, required: true}
ibench.status.run.growth.retries: {type: integer, default: '0'}
ibench.status.run.growth.message: {type: string, required: true}
ibench.status.run.growth.limit: {type: string}
ibench.status.run.loadgenReduced: {type: boolean}
ibench.status.run.enginePodUid: {type: string}
ibench.status.run.serverPodUids: {type: object}
ibench.status.run.serverPodUids.*: {type: string}
ibench.status.run.groupWait: {type: object}
ibench.status.run.groupWait.tries: {type: integer, required: true}
ibench.status.run.groupWait.until: {type: string, format: date-time, required: true}
ibench.status.run.groupWait.missing: {type: string, required: true}
ibench.status.run.endpointPods: {type: object}
ibench.status.run.endpointPods.count: {type: integer, required: true}
ibench.status.run.endpointPods.digest: {type: string, required: true}
ibench.status.run.endpointPods.restarts: {type: integer, required: true}
ibench.status.run.endpointPods.readyAt: {type: string, format: date-time}
ibench.status.run.endpointPods.generation: {type: integer}
ibench.status.run.endpointPods.change: {type: string}
ibench.status.run.earlierEnvironment: {type: object}
ibench.status.run.earlierEnvironment.node: {type: string}
ibench.status.run.earlierEnvironment.nodeUnread: {type: boolean}
ibench.status.run.earlierEnvironment.gpuProduct: {type: string}
ibench.status.run.earlierEnvironment.gpuCount: {type: integer}
ibench.status.run.earlierEnvironment.prefillGpuProduct: {type: string}
ibench.status.run.earlierEnvironment.serverPods: {type: integer}
ibench.status.run.earlierEnvironment.serverDigest: {type: string}
ibench.status.run.earlierEnvironment.gpuSharing: {type: string}
ibench.status.run.earlierEnvironment.gpuPartition: {type: string}
ibench.status.run.earlierEnvironment.driverVersion: {type: string}
ibench.status.run.earlierEnvironment.image: {type: string}
ibench.status.run.earlierEnvironment.imageDigest: {type: string}
ibench.status.run.earlierEnvironment.program: {type: string}
ibench.status.run.earlierEnvironment.engineVersion: {type: string}
ibench.status.run.earlierEnvironment.command: {type: string}
ibench.status.run.earlierEnvironment.prefillCommand: {type: string}
ibench.status.run.earlierEnvironment.routerCommand: {type: string}
ibench.status.run.earlierEnvironment.routerImageDigest: {type: string}
ibench.status.run.earlierEnvironment.files: {type: object}
ibench.status.run.earlierEnvironment.files.*: {type: string}
ibench.status.run.earlierEnvironment.cudaGraphs: {type: boolean}
ibench.status.run.earlierEnvironment.kvCacheTokens: {type: integer}
ibench.status.run.earlierEnvironment.quantization: {type: string}
ibench.status.run.earlierEnvironment.overriddenSettings: {type: array}
ibench.status.run.earlierEnvironment.overriddenSettings[]: {type: string}
ibench.status.run.earlierEnvironment.cpuFallback: {type: boolean}
ibench.status.run.earlierEnvironment.proxies: {type: array}
ibench.status.run.earlierEnvironment.proxies[]: {type: string}
ibench.status.run.earlierEnvironment.startupSeconds: {type: number}
ibench.status.run.earlierEnvironment.telemetry: {type: string}
ibench.status.run.earlierEnvironment.tokenizer: {type: string}
ibench.status.run.earlierEnvironment.tokenizerDigest: {type: string}
ibench.status.run.earlierEnvironment.clock: {type: string, enum: [kernel, user, virtual]}
ibench.status.run.earlierEnvironment.simulated: {type: boolean}
ibench.status.run.earlierEnvironment.unusedFields: {type: array}
ibench.status.run.earlierEnvironment.unusedFields[]: {type: string}
ibench.status.run.earlierEnvironment.inferbenchVersion: {type: string}
ibench.status.run.earlierEnvironment.modelCommit: {type: string}
ibench.status.run.earlierEnvironment.dataDigests: {type: object}
ibench.status.run.earlierEnvironment.dataDigests.*: {type: string}
ibench.status.run.disruptions: {type: array}
ibench.status.run.disruptions[]: {type: object}
ibench.status.run.disruptions[].at: {type: string, format: date-time, required: true}
ibench.status.run.disruptions[].reason: {type: string, required: true}
ibench.status.run.disruptions[].message: {type: string, required: true}
ibench.status.pointProgress: {type: object}
ibench.status.pointProgress.scenario: {type: string, required: true}
ibench.status.pointProgress.percent: {type: integer, required: true}
ibench.status.environment: {type: object}
ibench.status.environment.node: {type: string}
ibench.status.environment.nodeUnread: {type: boolean}
ibench.status.environment.gpuProduct: {type: string}
ibench.status.environment.gpuCount: {type: integer}
ibench.status.environment.prefillGpuProduct: {type: string}
ibench.status.environment.serverPods: {type: integer}
ibench.status.environment.serverDigest: {type: string}
ibench.status.environment.gpuSharing: {type: string}
ibench.status.environment.gpuPartition: {type: string}
ibench.status.environment.driverVersion: {type: string}
ibench.status.environment.image: {type: string}
ibench.status.environment.imageDigest: {type: string}
ibench.status.environment.program: {type: string}
ibench.status.environment.engineVersion: {type: string}
ibench.status.environment.command: {type: string}
ibench.status.environment.prefillCommand: {type: string}
ibench.status.environment.routerCommand: {type: string}
ibench.status.environment.routerImageDigest: {type: string}
ibench.status.environment.files: {type: object}
ibench.status.environment.files.*: {type: string}
ibench.status.environment.cudaGraphs: {type: boolean}
ibench.status.environment.kvCacheTokens: {type: integer}
ibench.status.environment.quantization: {type: string}
ibench.status.environment.overriddenSettings: {type: array}
ibench.status.environment.overriddenSettings[]: {type: string}
ibench.status.environment.cpuFallback: {type: boolean}
ibench.status.environment.proxies: {type: array}
ibench.status.environment.proxies[]: {type: string}
ibench.status.environment.startupSeconds: {type: number}
ibench.status.environment.telemetry: {type: string}
ibench.status.environment.tokenizer: {type: string}
ibench.status.environment.tokenizerDigest: {type: string}
ibench.status.environment.clock: {type: string, enum: [kernel, user, virtual]}
ibench.status.environment.simulated: {type: boolean}
ibench.status.environment.unusedFields: {type: array}
ibench.status.environment.unusedFields[]: {type: string}
ibench.status.environment.inferbenchVersion: {type: string}
ibench.status.environment.modelCommit: {type: string}
ibench.status.environment.dataDigests: {type: object}
ibench.status.environment.dataDigests.*: {type: string}
ibench.status.warnings: {type: array}
ibench.status.warnings[]: {type: object}
ibench.status.warnings[].reason: {type: string, required: true}
ibench.status.warnings[].message: {type: string, required: true}
ibench.status.failure: {type: object}
ibench.status.failure.reason: {type: string, required: true}
ibench.status.failure.message: {type: string, required: true}
ibench.status.failure.hint: {type: string}
ibench.status.failure.logTail: {type: string}
ibench.status.summary: {type: object}
ibench.status.summary.scenario: {type: string, required: true}
ibench.status.summary.concurrency: {type: integer, minimum: 1}
ibench.status.summary.rate: {type: number}
ibench.status.summary.speed: {type: number}
ibench.status.summary.outputTokensPerSecond: {type: number}
ibench.status.summary.inputsPerSecond: {type: number}
ibench.status.summary.ttftP50Ms: {type: number}
ibench.status.summary.ttftP99Ms: {type: number}
ibench.status.summary.goodputRequestsPerSecond: {type: number}
ibench.status.summary.simulated: {type: boolean}
ibench.status.searches: {type: array}
ibench.status.searches[]: {type: object}
ibench.status.searches[].scenario: {type: string, required: true}
ibench.status.searches[].over: {type: string, enum: [rate, concurrency, speed], required: true}
ibench.status.searches[].outcome: {type: string, enum: [Searching, Found, MinFails, MaxPasses, Inconclusive, GaveUp], required: true}
ibench.status.searches[].load: {type: number}
ibench.status.searches[].atLeast: {type: boolean}
ibench.status.searches[].highestPassed: {type: number}
ibench.status.searches[].lowestMissed: {type: number}
ibench.status.searches[].probes: {type: array}
ibench.status.searches[].probes[]: {type: object}
ibench.status.searches[].probes[].load: {type: number, required: true}
ibench.status.searches[].probes[].seconds: {type: number, required: true}
ibench.status.searches[].probes[].sloMet: {type: boolean}
ibench.status.searches[].confirmed: {type: boolean}
ibench.status.searches[].precision: {type: number}
ibench.status.searches[].objective: {type: string, required: true}
ibench.status.searches[].message: {type: string, required: true}
ibench.status.capacity: {type: array}
ibench.status.capacity[]: {type: object}
ibench.status.capacity[].scenario: {type: string, required: true}
ibench.status.capacity[].ratePerReplica: {type: number, required: true}
ibench.status.capacity[].peakRatePerReplica: {type: number}
ibench.status.capacity[].speedPerReplica: {type: number}
ibench.status.capacity[].replicas: {type: integer, required: true}
ibench.status.capacity[].pods: {type: integer}
ibench.status.capacity[].lowerBound: {type: boolean}
ibench.status.capacity[].upperBound: {type: boolean}
ibench.status.capacity[].gpus: {type: integer}
ibench.status.capacity[].costPerHour: {type: number}
ibench.status.artifacts: {type: object}
ibench.status.artifacts.url: {type: string, required: true}
ibench.status.artifacts.state: {type: string, enum: [Pending, Written, Failed], default: Pending}
ibench.status.artifacts.message: {type: string}
ibench.status.history: {type: array}
ibench.status.history[]: {type: object}
ibench.status.history[].id: {type: string, required: true}
ibench.status.history[].startedAt: {type: string, format: date-time, required: true}
ibench.status.history[].finishedAt: {type: string, format: date-time, required: true}
ibench.status.history[].ready: {type: boolean, required: true}
ibench.status.history[].reason: {type: string, required: true}
ibench.status.history[].valid: {type: boolean}
ibench.status.history[].sloMet: {type: boolean}
ibench.status.history[].image: {type: string}
ibench.status.history[].artifacts: {type: string}
ibench.status.history[].summary: {type: object}
ibench.status.history[].summary.scenario: {type: string, required: true}
ibench.status.history[].summary.concurrency: {type: integer, minimum: 1}
ibench.status.history[].summary.rate: {type: number}
ibench.status.history[].summary.speed: {type: number}
ibench.status.history[].summary.outputTokensPerSecond: {type: number}
ibench.status.history[].summary.inputsPerSecond: {type: number}
ibench.status.history[].summary.ttftP50Ms: {type: number}
ibench.status.history[].summary.ttftP99Ms: {type: number}
ibench.status.history[].summary.goodputRequestsPerSecond: {type: number}
ibench.status.history[].summary.simulated: {type: boolean}
ibench.status.history[].spend: {type: object}
ibench.status.history[].spend.gpuSeconds: {type: number, default: '0'}
ibench.status.history[].spend.cost: {type: number}
ibench.status.history[].spend.currency: {type: string}
ibench.status.history[].spend.startupSeconds: {type: number, default: '0'}
ibench.status.history[].spend.warmupSeconds: {type: number, default: '0'}
ibench.status.history[].spend.measuringSeconds: {type: number, default: '0'}
ibench.status.history[].spend.otherSeconds: {type: number, default: '0'}
ibench.status.history[].capacity: {type: array}
ibench.status.history[].capacity[]: {type: object}
ibench.status.history[].capacity[].scenario: {type: string, required: true}
ibench.status.history[].capacity[].ratePerReplica: {type: number, required: true}
ibench.status.history[].capacity[].peakRatePerReplica: {type: number}
ibench.status.history[].capacity[].speedPerReplica: {type: number}
ibench.status.history[].capacity[].replicas: {type: integer, required: true}
ibench.status.history[].capacity[].pods: {type: integer}
ibench.status.history[].capacity[].lowerBound: {type: boolean}
ibench.status.history[].capacity[].upperBound: {type: boolean}
ibench.status.history[].capacity[].gpus: {type: integer}
ibench.status.history[].capacity[].costPerHour: {type: number}
ibench.status.history[].bestPoints: {type: array}
ibench.status.history[].bestPoints[]: {type: object}
ibench.status.history[].bestPoints[].scenario: {type: string, required: true}
ibench.status.history[].bestPoints[].concurrency: {type: integer, minimum: 1}
ibench.status.history[].bestPoints[].rate: {type: number}
ibench.status.history[].bestPoints[].speed: {type: number}
ibench.status.history[].bestPoints[].workload: {type: string}
ibench.status.history[].bestPoints[].limits: {type: string}
ibench.status.history[].bestPoints[].sloMet: {type: boolean}
ibench.status.history[].bestPoints[].repeats: {type: integer, default: '1'}
ibench.status.history[].bestPoints[].precision: {type: number}
ibench.status.history[].bestPoints[].currency: {type: string}
ibench.status.history[].bestPoints[].figures: {type: object}
ibench.status.history[].bestPoints[].figures.*: {type: number}
ibench.status.history[].bestPoints[].stdevs: {type: object}
ibench.status.history[].bestPoints[].stdevs.*: {type: number}
ibench.status.history[].environment: {type: object}
ibench.status.history[].environment.node: {type: string}
ibench.status.history[].environment.nodeUnread: {type: boolean}
ibench.status.history[].environment.gpuProduct: {type: string}
ibench.status.history[].environment.gpuCount: {type: integer}
ibench.status.history[].environment.prefillGpuProduct: {type: string}
ibench.status.history[].environment.serverPods: {type: integer}
ibench.status.history[].environment.serverDigest: {type: string}
ibench.status.history[].environment.gpuSharing: {type: string}
ibench.status.history[].environment.gpuPartition: {type: string}
ibench.status.history[].environment.driverVersion: {type: string}
ibench.status.history[].environment.image: {type: string}
ibench.status.history[].environment.imageDigest: {type: string}
ibench.status.history[].environment.program: {type: string}
ibench.status.history[].environment.engineVersion: {type: string}
ibench.status.history[].environment.command: {type: string}
ibench.status.history[].environment.prefillCommand: {type: string}
ibench.status.history[].environment.routerCommand: {type: string}
ibench.status.history[].environment.routerImageDigest: {type: string}
ibench.status.history[].environment.files: {type: object}
ibench.status.history[].environment.files.*: {type: string}
ibench.status.history[].environment.cudaGraphs: {type: boolean}
ibench.status.history[].environment.kvCacheTokens: {type: integer}
ibench.status.history[].environment.quantization: {type: string}
ibench.status.history[].environment.overriddenSettings: {type: array}
ibench.status.history[].environment.overriddenSettings[]: {type: string}
ibench.status.history[].environment.cpuFallback: {type: boolean}
ibench.status.history[].environment.proxies: {type: array}
ibench.status.history[].environment.proxies[]: {type: string}
ibench.status.history[].environment.startupSeconds: {type: number}
ibench.status.history[].environment.telemetry: {type: string}
ibench.status.history[].environment.tokenizer: {type: string}
ibench.status.history[].environment.tokenizerDigest: {type: string}
ibench.status.history[].environment.clock: {type: string, enum: [kernel, user, virtual]}
ibench.status.history[].environment.simulated: {type: boolean}
ibench.status.history[].environment.unusedFields: {type: array}
ibench.status.history[].environment.unusedFields[]: {type: string}
ibench.status.history[].environment.inferbenchVersion: {type: string}
ibench.status.history[].environment.modelCommit: {type: string}
ibench.status.history[].environment.dataDigests: {type: object}
ibench.status.history[].environment.dataDigests.*: {type: string}
ibench.status.history[].settings: {type: object}
ibench.status.history[].settings.*: {type: string}
ibench.status.results: {type: array}
ibench.status.results[]: {type: object}
ibench.status.results[].scenario: {type: string, required: true}
ibench.status.results[].concurrency: {type: integer, minimum: 1}
ibench.status.results[].rate: {type: number}
ibench.status.results[].speed: {type: number}
ibench.status.results[].requests: {type: object, required: true}
ibench.status.results[].requests.succeeded: {type: integer, required: true}
ibench.status.results[].requests.failed: {type: integer, required: true}
ibench.status.results[].requests.errors: {type: object}
ibench.status.results[].requests.errors.*: {type: integer}
ibench.status.results[].requests.commonestError: {type: string}
ibench.status.results[].requests.correct: {type: integer}
ibench.status.results[].requests.resent: {type: integer, default: '0'}
ibench.status.results[].tokens: {type: object, required: true}
ibench.status.results[].tokens.input: {type: integer, required: true}
ibench.status.results[].tokens.output: {type: integer}
ibench.status.results[].ttftMs: {type: object}
ibench.status.results[].ttftMs.mean: {type: number, required: true}
ibench.status.results[].ttftMs.p50: {type: number, required: true}
ibench.status.results[].ttftMs.p90: {type: number, required: true}
ibench.status.results[].ttftMs.p95: {type: number, required: true}
ibench.status.results[].ttftMs.p99: {type: number, required: true}
ibench.status.results[].ttftMs.max: {type: number, required: true}
ibench.status.results[].tpotMs: {type: object}
ibench.status.results[].tpotMs.mean: {type: number, required: true}
ibench.status.results[].tpotMs.p50: {type: number, required: true}
ibench.status.results[].tpotMs.p90: {type: number, required: true}
ibench.status.results[].tpotMs.p95: {type: number, required: true}
ibench.status.results[].tpotMs.p99: {type: number, required: true}
ibench.status.results[].tpotMs.max: {type: number, required: true}
ibench.status.results[].itlMs: {type: object}
ibench.status.results[].itlMs.mean: {type: number, required: true}
ibench.status.results[].itlMs.p50: {type: number, required: true}
ibench.status.results[].itlMs.p90: {type: number, required: true}
ibench.status.results[].itlMs.p95: {type: number, required: true}
ibench.status.results[].itlMs.p99: {type: number, required: true}
ibench.status.results[].itlMs.max: {type: number, required: true}
ibench.status.results[].itlShare: {type: number}
ibench.status.results[].e2eMs: {type: object}
ibench.status.results[].e2eMs.mean: {type: number, required: true}
ibench.status.results[].e2eMs.p50: {type: number, required: true}
ibench.status.results[].e2eMs.p90: {type: number, required: true}
ibench.status.results[].e2eMs.p95: {type: number, required: true}
ibench.status.results[].e2eMs.p99: {type: number, required: true}
ibench.status.results[].e2eMs.max: {type: number, required: true}
ibench.status.results[].queueMs: {type: object}
ibench.status.results[].queueMs.mean: {type: number, required: true}
ibench.status.results[].queueMs.p50: {type: number, required: true}
ibench.status.results[].queueMs.p90: {type: number, required: true}
ibench.status.results[].queueMs.p95: {type: number, required: true}
ibench.status.results[].queueMs.p99: {type: number, required: true}
ibench.status.results[].queueMs.max: {type: number, required: true}
ibench.status.results[].throughput: {type: object, required: true}
ibench.status.results[].throughput.requestsPerSecond: {type: number, required: true}
ibench.status.results[].throughput.inputsPerSecond: {type: number}
ibench.status.results[].throughput.inputTokensPerSecond: {type: number, required: true}
ibench.status.results[].throughput.outputTokensPerSecond: {type: number}
ibench.status.results[].throughput.totalTokensPerSecond: {type: number, required: true}
ibench.status.results[].throughput.outputTokensPerSecondPerGpu: {type: number}
ibench.status.results[].throughput.peakOutputTokensPerSecond: {type: number}
ibench.status.results[].throughput.decodeTokensPerSecondPerUser: {type: number}
ibench.status.results[].throughput.e2eTokensPerSecondPerUser: {type: number}
ibench.status.results[].goodput: {type: object}
ibench.status.results[].goodput.requestsPerSecond: {type: number, required: true}
ibench.status.results[].goodput.outputTokensPerSecond: {type: number}
ibench.status.results[].goodput.attainment: {type: number}
ibench.status.results[].goodput.sloMet: {type: boolean, required: true}
ibench.status.results[].goodput.limits: {type: string}
ibench.status.results[].goodput.whyMissed: {type: string}
ibench.status.results[].sessions: {type: object}
ibench.status.results[].sessions.count: {type: integer, required: true}
ibench.status.results[].sessions.durationMs: {type: object, required: true}
ibench.status.results[].sessions.durationMs.mean: {type: number, required: true}
ibench.status.results[].sessions.durationMs.p50: {type: number, required: true}
ibench.status.results[].sessions.durationMs.p90: {type: number, required: true}
ibench.status.results[].sessions.durationMs.p95: {type: number, required: true}
ibench.status.results[].sessions.durationMs.p99: {type: number, required: true}
ibench.status.results[].sessions.durationMs.max: {type: number, required: true}
ibench.status.results[].prefixCache: {type: object}
ibench.status.results[].prefixCache.hitRate: {type: number}
ibench.status.results[].prefixCache.hitRateFrom: {type: string, enum: [usage, metrics]}
ibench.status.results[].prefixCache.idealHitRate: {type: number}
ibench.status.results[].spread: {type: object}
ibench.status.results[].spread.*: {type: object}
ibench.status.results[].spread.*.mean: {type: number, required: true}
ibench.status.results[].spread.*.median: {type: number, required: true}
ibench.status.results[].spread.*.stdev: {type: number, required: true}
ibench.status.results[].spread.*.cv: {type: number, required: true}
ibench.status.results[].spread.*.ci95: {type: array, minItems: 2, maxItems: 2, required: true}
ibench.status.results[].spread.*.ci95[]: {type: number}
ibench.status.results[].repeats: {type: integer, required: true}
ibench.status.results[].simulated: {type: boolean}
ibench.status.results[].estimated: {type: boolean}
ibench.status.results[].searchAnswer: {type: boolean}
ibench.status.results[].seconds: {type: number, required: true}
ibench.status.results[].peakConcurrency: {type: integer, required: true}
ibench.status.results[].classes: {type: array}
ibench.status.results[].classes[]: {type: object}
ibench.status.results[].classes[].requests: {type: object, required: true}
ibench.status.results[].classes[].requests.succeeded: {type: integer, required: true}
ibench.status.results[].classes[].requests.failed: {type: integer, required: true}
ibench.status.results[].classes[].requests.errors: {type: object}
ibench.status.results[].classes[].requests.errors.*: {type: integer}
ibench.status.results[].classes[].requests.commonestError: {type: string}
ibench.status.results[].classes[].requests.correct: {type: integer}
ibench.status.results[].classes[].requests.resent: {type: integer, default: '0'}
ibench.status.results[].classes[].tokens: {type: object, required: true}
ibench.status.results[].classes[].tokens.input: {type: integer, required: true}
ibench.status.results[].classes[].tokens.output: {type: integer}
ibench.status.results[].classes[].ttftMs: {type: object}
ibench.status.results[].classes[].ttftMs.mean: {type: number, required: true}
ibench.status.results[].classes[].ttftMs.p50: {type: number, required: true}
ibench.status.results[].classes[].ttftMs.p90: {type: number, required: true}
ibench.status.results[].classes[].ttftMs.p95: {type: number, required: true}
ibench.status.results[].classes[].ttftMs.p99: {type: number, required: true}
ibench.status.results[].classes[].ttftMs.max: {type: number, required: true}
ibench.status.results[].classes[].tpotMs: {type: object}
ibench.status.results[].classes[].tpotMs.mean: {type: number, required: true}
ibench.status.results[].classes[].tpotMs.p50: {type: number, required: true}
ibench.status.results[].classes[].tpotMs.p90: {type: number, required: true}
ibench.status.results[].classes[].tpotMs.p95: {type: number, required: true}
ibench.status.results[].classes[].tpotMs.p99: {type: number, required: true}
ibench.status.results[].classes[].tpotMs.max: {type: number, required: true}
ibench.status.results[].classes[].itlMs: {type: object}
ibench.status.results[].classes[].itlMs.mean: {type: number, required: true}
ibench.status.results[].classes[].itlMs.p50: {type: number, required: true}
ibench.status.results[].classes[].itlMs.p90: {type: number, required: true}
ibench.status.results[].classes[].itlMs.p95: {type: number, required: true}
ibench.status.results[].classes[].itlMs.p99: {type: number, required: true}
ibench.status.results[].classes[].itlMs.max: {type: number, required: true}
ibench.status.results[].classes[].itlShare: {type: number}
ibench.status.results[].classes[].e2eMs: {type: object}
ibench.status.results[].classes[].e2eMs.mean: {type: number, required: true}
ibench.status.results[].classes[].e2eMs.p50: {type: number, required: true}
ibench.status.results[].classes[].e2eMs.p90: {type: number, required: true}
ibench.status.results[].classes[].e2eMs.p95: {type: number, required: true}
ibench.status.results[].classes[].e2eMs.p99: {type: number, required: true}
ibench.status.results[].classes[].e2eMs.max: {type: number, required: true}
ibench.status.results[].classes[].queueMs: {type: object}
ibench.status.results[].classes[].queueMs.mean: {type: number, required: true}
ibench.status.results[].classes[].queueMs.p50: {type: number, required: true}
ibench.status.results[].classes[].queueMs.p90: {type: number, required: true}
ibench.status.results[].classes[].queueMs.p95: {type: number, required: true}
ibench.status.results[].classes[].queueMs.p99: {type: number, required: true}
ibench.status.results[].classes[].queueMs.max: {type: number, required: true}
ibench.status.results[].classes[].throughput: {type: object, required: true}
ibench.status.results[].classes[].throughput.requestsPerSecond: {type: number, required: true}
ibench.status.results[].classes[].throughput.inputsPerSecond: {type: number}
ibench.status.results[].classes[].throughput.inputTokensPerSecond: {type: number, required: true}
ibench.status.results[].classes[].throughput.outputTokensPerSecond: {type: number}
ibench.status.results[].classes[].throughput.totalTokensPerSecond: {type: number, required: true}
ibench.status.results[].classes[].throughput.outputTokensPerSecondPerGpu: {type: number}
ibench.status.results[].classes[].throughput.peakOutputTokensPerSecond: {type: number}
ibench.status.results[].classes[].throughput.decodeTokensPerSecondPerUser: {type: number}
ibench.status.results[].classes[].throughput.e2eTokensPerSecondPerUser: {type: number}
ibench.status.results[].classes[].goodput: {type: object}
ibench.status.results[].classes[].goodput.requestsPerSecond: {type: number, required: true}
ibench.status.results[].classes[].goodput.outputTokensPerSecond: {type: number}
ibench.status.results[].classes[].goodput.attainment: {type: number}
ibench.status.results[].classes[].goodput.sloMet: {type: boolean, required: true}
ibench.status.results[].classes[].goodput.limits: {type: string}
ibench.status.results[].classes[].goodput.whyMissed: {type: string}
ibench.status.results[].classes[].sessions: {type: object}
ibench.status.results[].classes[].sessions.count: {type: integer, required: true}
ibench.status.results[].classes[].sessions.durationMs: {type: object, required: true}
ibench.status.results[].classes[].sessions.durationMs.mean: {type: number, required: true}
ibench.status.results[].classes[].sessions.durationMs.p50: {type: number, required: true}
ibench.status.results[].classes[].sessions.durationMs.p90: {type: number, required: true}
ibench.status.results[].classes[].sessions.durationMs.p95: {type: number, required: true}
ibench.status.results[].classes[].sessions.durationMs.p99: {type: number, required: true}
ibench.status.results[].classes[].sessions.durationMs.max: {type: number, required: true}
ibench.status.results[].classes[].prefixCache: {type: object}
ibench.status.results[].classes[].prefixCache.hitRate: {type: number}
ibench.status.results[].classes[].prefixCache.hitRateFrom: {type: string, enum: [usage, metrics]}
ibench.status.results[].classes[].prefixCache.idealHitRate: {type: number}
ibench.status.results[].classes[].spread: {type: object}
ibench.status.results[].classes[].spread.*: {type: object}
ibench.status.results[].classes[].spread.*.mean: {type: number, required: true}
ibench.status.results[].classes[].spread.*.median: {type: number, required: true}
ibench.status.results[].classes[].spread.*.stdev: {type: number, required: true}
ibench.status.results[].classes[].spread.*.cv: {type: number, required: true}
ibench.status.results[].classes[].spread.*.ci95: {type: array, minItems: 2, maxItems: 2, required: true}
ibench.status.results[].classes[].spread.*.ci95[]: {type: number}
ibench.status.results[].classes[].name: {type: string, required: true}
ibench.status.results[].stages: {type: array}
ibench.status.results[].stages[]: {type: object}
ibench.status.results[].stages[].requests: {type: object, required: true}
ibench.status.results[].stages[].requests.succeeded: {type: integer, required: true}
ibench.status.results[].stages[].requests.failed: {type: integer, required: true}
ibench.status.results[].stages[].requests.errors: {type: object}
ibench.status.results[].stages[].requests.errors.*: {type: integer}
ibench.status.results[].stages[].requests.commonestError: {type: string}
ibench.status.results[].stages[].requests.correct: {type: integer}
ibench.status.results[].stages[].requests.resent: {type: integer, default: '0'}
ibench.status.results[].stages[].tokens: {type: object, required: true}
ibench.status.results[].stages[].tokens.input: {type: integer, required: true}
ibench.status.results[].stages[].tokens.output: {type: integer}
ibench.status.results[].stages[].ttftMs: {type: object}
ibench.status.results[].stages[].ttftMs.mean: {type: number, required: true}
ibench.status.results[].stages[].ttftMs.p50: {type: number, required: true}
ibench.status.results[].stages[].ttftMs.p90: {type: number, required: true}
ibench.status.results[].stages[].ttftMs.p95: {type: number, required: true}
ibench.status.results[].stages[].ttftMs.p99: {type: number, required: true}
ibench.status.results[].stages[].ttftMs.max: {type: number, required: true}
ibench.status.results[].stages[].tpotMs: {type: object}
ibench.status.results[].stages[].tpotMs.mean: {type: number, required: true}
ibench.status.results[].stages[].tpotMs.p50: {type: number, required: true}
ibench.status.results[].stages[].tpotMs.p90: {type: number, required: true}
ibench.status.results[].stages[].tpotMs.p95: {type: number, required: true}
ibench.status.results[].stages[].tpotMs.p99: {type: number, required: true}
ibench.status.results[].stages[].tpotMs.max: {type: number, required: true}
ibench.status.results[].stages[].itlMs: {type: object}
ibench.status.results[].stages[].itlMs.mean: {type: number, required: true}
ibench.status.results[].stages[].itlMs.p50: {type: number, required: true}
ibench.status.results[].stages[].itlMs.p90: {type: number, required: true}
ibench.status.results[].stages[].itlMs.p95: {type: number, required: true}
ibench.status.results[].stages[].itlMs.p99: {type: number, required: true}
ibench.status.results[].stages[].itlMs.max: {type: number, required: true}
ibench.status.results[].stages[].itlShare: {type: number}
ibench.status.results[].stages[].e2eMs: {type: object}
ibench.status.results[].stages[].e2eMs.mean: {type: number, required: true}
ibench.status.results[].stages[].e2eMs.p50: {type: number, required: true}
ibench.status.results[].stages[].e2eMs.p90: {type: number, required: true}
ibench.status.results[].stages[].e2eMs.p95: {type: number, required: true}
ibench.status.results[].stages[].e2eMs.p99: {type: number, required: true}
ibench.status.results[].stages[].e2eMs.max: {type: number, required: true}
ibench.status.results[].stages[].queueMs: {type: object}
ibench.status.results[].stages[].queueMs.mean: {type: number, required: true}
ibench.status.results[].stages[].queueMs.p50: {type: number, required: true}
ibench.status.results[].stages[].queueMs.p90: {type: number, required: true}
ibench.status.results[].stages[].queueMs.p95: {type: number, required: true}
ibench.status.results[].stages[].queueMs.p99: {type: number, required: true}
ibench.status.results[].stages[].queueMs.max: {type: number, required: true}
ibench.status.results[].stages[].throughput: {type: object, required: true}
ibench.status.results[].stages[].throughput.requestsPerSecond: {type: number, required: true}
ibench.status.results[].stages[].throughput.inputsPerSecond: {type: number}
ibench.status.results[].stages[].throughput.inputTokensPerSecond: {type: number, required: true}
ibench.status.results[].stages[].throughput.outputTokensPerSecond: {type: number}
ibench.status.results[].stages[].throughput.totalTokensPerSecond: {type: number, required: true}
ibench.status.results[].stages[].throughput.outputTokensPerSecondPerGpu: {type: number}
ibench.status.results[].stages[].throughput.peakOutputTokensPerSecond: {type: number}
ibench.status.results[].stages[].throughput.decodeTokensPerSecondPerUser: {type: number}
ibench.status.results[].stages[].throughput.e2eTokensPerSecondPerUser: {type: number}
ibench.status.results[].stages[].goodput: {type: object}
ibench.status.results[].stages[].goodput.requestsPerSecond: {type: number, required: true}
ibench.status.results[].stages[].goodput.outputTokensPerSecond: {type: number}
ibench.status.results[].stages[].goodput.attainment: {type: number}
ibench.status.results[].stages[].goodput.sloMet: {type: boolean, required: true}
ibench.status.results[].stages[].goodput.limits: {type: string}
ibench.status.results[].stages[].goodput.whyMissed: {type: string}
ibench.status.results[].stages[].sessions: {type: object}
ibench.status.results[].stages[].sessions.count: {type: integer, required: true}
ibench.status.results[].stages[].sessions.durationMs: {type: object, required: true}
ibench.status.results[].stages[].sessions.durationMs.mean: {type: number, required: true}
ibench.status.results[].stages[].sessions.durationMs.p50: {type: number, required: true}
ibench.status.results[].stages[].sessions.durationMs.p90: {type: number, required: true}
ibench.status.results[].stages[].sessions.durationMs.p95: {type: number, required: true}
ibench.status.results[].stages[].sessions.durationMs.p99: {type: number, required: true}
ibench.status.results[].stages[].sessions.durationMs.max: {type: number, required: true}
ibench.status.results[].stages[].prefixCache: {type: object}
ibench.status.results[].stages[].prefixCache.hitRate: {type: number}
ibench.status.results[].stages[].prefixCache.hitRateFrom: {type: string, enum: [usage, metrics]}
ibench.status.results[].stages[].prefixCache.idealHitRate: {type: number}
ibench.status.results[].stages[].spread: {type: object}
ibench.status.results[].stages[].spread.*: {type: object}
ibench.status.results[].stages[].spread.*.mean: {type: number, required: true}
ibench.status.results[].stages[].spread.*.median: {type: number, required: true}
ibench.status.results[].stages[].spread.*.stdev: {type: number, required: true}
ibench.status.results[].stages[].spread.*.cv: {type: number, required: true}
ibench.status.results[].stages[].spread.*.ci95: {type: array, minItems: 2, maxItems: 2, required: true}
ibench.status.results[].stages[].spread.*.ci95[]: {type: number}
ibench.status.results[].stages[].rate: {type: number, required: true}
ibench.status.results[].stages[].ramp: {type: boolean}
ibench.status.results[].stages[].seconds: {type: number, required: true}
ibench.status.results[].recoverySeconds: {type: number}
ibench.status.results[].gpu: {type: object}
ibench.status.results[].gpu.source: {type: string, enum: [dcgm, amd, nvml], required: true}
ibench.status.results[].gpu.simulated: {type: boolean}
ibench.status.results[].gpu.utilizationPercent: {type: number}
ibench.status.results[].gpu.meanMemoryMiB: {type: number}
ibench.status.results[].gpu.peakMemoryMiB: {type: number}
ibench.status.results[].gpu.meanPowerWatts: {type: number}
ibench.status.results[].gpu.energyJoules: {type: number}
ibench.status.results[].gpu.energyFrom: {type: string, enum: [counter, power]}
ibench.status.results[].gpu.joulesPerOutputToken: {type: number}
ibench.status.results[].gpu.joulesPerInputToken: {type: number}
ibench.status.results[].gpu.maxTemperatureCelsius: {type: number}
ibench.status.results[].gpu.throttledShare: {type: number}
ibench.status.results[].gpu.powerCappedShare: {type: number}
ibench.status.results[].engine: {type: object}
ibench.status.results[].engine.peakQueueDepth: {type: number}
ibench.status.results[].engine.peakKvCacheUsage: {type: number}
ibench.status.results[].engine.prefixCacheHitRate: {type: number}
ibench.status.results[].engine.preemptions: {type: integer}
ibench.status.results[].engine.speculationAcceptance: {type: number}
ibench.status.results[].engine.outputTokens: {type: integer}
ibench.status.results[].engine.kvTransferredBytes: {type: integer}
ibench.status.results[].engine.meanCpuCores: {type: number}
ibench.status.results[].replicas: {type: array}
ibench.status.results[].replicas[]: {type: object}
ibench.status.results[].replicas[].name: {type: string, required: true}
ibench.status.results[].replicas[].role: {type: string, enum: [replica, prefill, decode], required: true}
ibench.status.results[].replicas[].requests: {type: integer}
ibench.status.results[].replicas[].share: {type: number}
ibench.status.results[].replicas[].engine: {type: object}
ibench.status.results[].replicas[].engine.peakQueueDepth: {type: number}
ibench.status.results[].replicas[].engine.peakKvCacheUsage: {type: number}
ibench.status.results[].replicas[].engine.prefixCacheHitRate: {type: number}
ibench.status.results[].replicas[].engine.preemptions: {type: integer}
ibench.status.results[].replicas[].engine.speculationAcceptance: {type: number}
ibench.status.results[].replicas[].engine.outputTokens: {type: integer}
ibench.status.results[].replicas[].engine.kvTransferredBytes: {type: integer}
ibench.status.results[].replicas[].engine.meanCpuCores: {type: number}
ibench.status.results[].replicas[].gpu: {type: object}
ibench.status.results[].replicas[].gpu.source: {type: string, enum: [dcgm, amd, nvml], required: true}
ibench.status.results[].replicas[].gpu.simulated: {type: boolean}
ibench.status.results[].replicas[].gpu.utilizationPercent: {type: number}
ibench.status.results[].replicas[].gpu.meanMemoryMiB: {type: number}
ibench.status.results[].replicas[].gpu.peakMemoryMiB: {type: number}
ibench.status.results[].replicas[].gpu.meanPowerWatts: {type: number}
ibench.status.results[].replicas[].gpu.energyJoules: {type: number}
ibench.status.results[].replicas[].gpu.energyFrom: {type: string, enum: [counter, power]}
ibench.status.results[].replicas[].gpu.joulesPerOutputToken: {type: number}
ibench.status.results[].replicas[].gpu.joulesPerInputToken: {type: number}
ibench.status.results[].replicas[].gpu.maxTemperatureCelsius: {type: number}
ibench.status.results[].replicas[].gpu.throttledShare: {type: number}
ibench.status.results[].replicas[].gpu.powerCappedShare: {type: number}
ibench.status.results[].cost: {type: object}
ibench.status.results[].cost.currency: {type: string, required: true}
ibench.status.results[].cost.perHour: {type: number, required: true}
ibench.status.results[].cost.perMillionInputTokens: {type: number}
ibench.status.results[].cost.perMillionOutputTokens: {type: number}
ibench.status.results[].cost.perMillionGoodOutputTokens: {type: number}
ibench.status.results[].cost.tokensPerSecondPerHourlyPrice: {type: number}
ibench.status.results[].warnings: {type: array}
ibench.status.results[].warnings[]: {type: object}
ibench.status.results[].warnings[].reason: {type: string, required: true}
ibench.status.results[].warnings[].message: {type: string, required: true}
isuite: {names: [InferenceBenchmarkSuite, inferencebenchmarksuites], versions: [inferbench.dev/v1alpha1]}
isuite.spec: {type: object}
isuite.spec#74ad02: {says: 'spec.matrix is required, unless spec.tune searches the engine''s own settings'}
isuite.spec#98b24c: {says: 'spec.tune measures only some cells, expects some to fail, and compares its winner with the template: remove spec.compare and spec.require'}
isuite.spec.template: {type: object}
isuite.spec.matrix: {type: array, minItems: 1, maxItems: 8, rule: '#813b3c'}
isuite.spec.matrix[]: {type: object}
isuite.spec.matrix[]#791e81: {says: 'an axis needs either the keys ''flag'' and ''values'', ''field'' and ''values'', or the key ''variants'''}
isuite.spec.matrix[].name: {type: string, maxLength: 63, rule: '#544ab3', required: true}
isuite.spec.matrix[].field: {type: string, maxLength: 256, rule: '#bc2cf8'}
isuite.spec.matrix[].flag: {type: string, maxLength: 128, rule: '#187a09'}
isuite.spec.matrix[].values: {type: array, minItems: 1, maxItems: 512}
isuite.spec.matrix[].values[]: {}
isuite.spec.matrix[].variants: {type: array, minItems: 1, maxItems: 512}
isuite.spec.matrix[].variants[]: {type: object}
isuite.spec.matrix[].variants[].name: {type: string, minLength: 1, maxLength: 63, required: true}
isuite.spec.matrix[].variants[].spec: {type: object}
isuite.spec.matrix[].variants[].unset: {type: array, maxItems: 16}
isuite.spec.matrix[].variants[].unset[]: {type: string, maxLength: 256, rule: '#01bb1b'}
isuite.spec.exclude: {type: array, maxItems: 64}
isuite.spec.exclude[]: {type: object, minProperties: 1}
isuite.spec.overrides: {type: array, maxItems: 64}
isuite.spec.overrides[]: {type: object}
isuite.spec.overrides[].when: {type: object, minProperties: 1, required: true}
isuite.spec.overrides[].spec: {type: object}
isuite.spec.overrides[].unset: {type: array, maxItems: 16}
isuite.spec.overrides[].unset[]: {type: string, maxLength: 256, rule: '#01bb1b'}
isuite.spec.compare: {type: array, maxItems: 4}
isuite.spec.compare[]: {type: object, minProperties: 1}
isuite.spec.tune: {type: object}
isuite.spec.tune.objective: {type: string, enum: [cost, goodput, throughput, latency], default: goodput}
isuite.spec.tune.trials: {type: integer, minimum: 2, maximum: 256, default: '24'}
isuite.spec.tune.seed: {type: integer, minimum: 0, maximum: 2147483647, default: '0'}
isuite.spec.tune.keep: {type: array, maxItems: 8}
isuite.spec.tune.keep[]: {type: string, maxLength: 63}
isuite.spec.budget: {type: object}
isuite.spec.budget#384b78: {says: give exactly one of the fields gpuHours and cost}
isuite.spec.budget.gpuHours: {type: number, rule: '#4a82e6'}
isuite.spec.budget.cost: {type: number, rule: '#66f95d'}
isuite.spec.require: {type: array, maxItems: 2}
isuite.spec.require[]: {type: string, enum: [AllReady, NoRegression]}
isuite.spec.parallelism: {type: integer, minimum: 1, maximum: 512, default: '1'}
isuite.spec.runId: {type: [integer, string]}
isuite.spec.schedule: {type: string, maxLength: 128, rule: '#b5e5e1'}
isuite.spec.suspend: {type: boolean}
isuite.status: {type: object}
isuite.status.observedGeneration: {type: integer}
isuite.status.phase: {type: string, enum: [Pending, Starting, Running, Succeeded, Failed, Suspended]}
isuite.status.message: {type: string}
isuite.status.progress: {type: string}
isuite.status.conditions: {type: array}
isuite.status.conditions[]: {type: object}
isuite.status.conditions[].type: {type: string, required: true}
isuite.status.conditions[].status: {type: string, enum: ['True', 'False', Unknown], required: true}
isuite.status.conditions[].reason: {type: string, required: true}
isuite.status.conditions[].message: {type: string, required: true}
isuite.status.conditions[].lastTransitionTime: {type: string, format: date-time, required: true}
isuite.status.nextRunAt: {type: string, format: date-time}
isuite.status.run: {type: object}
isuite.status.run.startedAt: {type: string, format: date-time, required: true}
isuite.status.run.finishedAt: {type: string, format: date-time}
isuite.status.run.scheduledFor: {type: string, format: date-time}
isuite.status.run.spend: {type: object}
isuite.status.run.spend.gpuSeconds: {type: number, default: '0'}
isuite.status.run.spend.cost: {type: number}
isuite.status.run.spend.currency: {type: string}
isuite.status.run.spend.startupSeconds: {type: number, default: '0'}
isuite.status.run.spend.warmupSeconds: {type: number, default: '0'}
isuite.status.run.spend.measuringSeconds: {type: number, default: '0'}
isuite.status.run.spend.otherSeconds: {type: number, default: '0'}
isuite.status.counts: {type: object}
isuite.status.counts.ready: {type: integer, required: true}
isuite.status.counts.failed: {type: integer, required: true}
isuite.status.counts.running: {type: integer, required: true}
isuite.status.counts.waiting: {type: integer, required: true}
isuite.status.simulated: {type: boolean}
isuite.status.best: {type: object}
isuite.status.best.cell: {type: string, required: true}
isuite.status.best.values: {type: object}
isuite.status.best.values.*: {type: string}
isuite.status.best.improvement: {type: number}
isuite.status.best.interval: {type: array}
isuite.status.best.interval[]: {type: number}
isuite.status.best.confirmed: {type: boolean, required: true}
isuite.status.best.message: {type: string, required: true}
isuite.status.cells: {type: array}
isuite.status.cells[]: {type: object}
isuite.status.cells[].name: {type: string, required: true}
isuite.status.cells[].values: {type: object, required: true}
isuite.status.cells[].values.*: {type: string}
isuite.status.cells[].phase: {type: string, enum: [Pending, Starting, Running, Succeeded, Failed, Suspended], required: true}
isuite.status.cells[].reason: {type: string, required: true}
isuite.status.cells[].message: {type: string}
isuite.status.cells[].summary: {type: object}
isuite.status.cells[].summary.scenario: {type: string, required: true}
isuite.status.cells[].summary.concurrency: {type: integer, minimum: 1}
isuite.status.cells[].summary.rate: {type: number}
isuite.status.cells[].summary.speed: {type: number}
isuite.status.cells[].summary.outputTokensPerSecond: {type: number}
isuite.status.cells[].summary.inputsPerSecond: {type: number}
isuite.status.cells[].summary.ttftP50Ms: {type: number}
isuite.status.cells[].summary.ttftP99Ms: {type: number}
isuite.status.cells[].summary.goodputRequestsPerSecond: {type: number}
isuite.status.cells[].summary.simulated: {type: boolean}
isuite.status.cells[].comparisons: {type: array}
isuite.status.cells[].comparisons[]: {type: object}
isuite.status.cells[].comparisons[].twin: {type: string, required: true}
isuite.status.cells[].comparisons[].noRegression: {type: string, enum: ['True', 'False', Unknown], required: true}
isuite.status.cells[].comparisons[].message: {type: string}
isuite.status.ledger: {type: object}
isuite.status.ledger.runId: {type: string}
isuite.status.ledger.openedAt: {type: string, format: date-time, required: true}
isuite.status.ledger.basis: {type: string, required: true}
isuite.status.ledger.accounts: {type: array}
isuite.status.ledger.accounts[]: {type: object}
isuite.status.ledger.accounts[].cell: {type: string, required: true}
isuite.status.ledger.accounts[].run: {type: string}
isuite.status.ledger.accounts[].gpuSeconds: {type: number, default: '0'}
isuite.status.ledger.accounts[].cost: {type: number, default: '0'}
isuite.status.ledger.accounts[].allowance: {type: number}
isuite.status.ledger.accounts[].rate: {type: number}
isuite.status.ledger.accounts[].countedAt: {type: string, format: date-time}
isuite.status.ledger.discardedGpuSeconds: {type: number, default: '0'}
isuite.status.ledger.discardedCost: {type: number, default: '0'}
isuite.status.history: {type: array}
isuite.status.history[]: {type: object}
isuite.status.history[].startedAt: {type: string, format: date-time, required: true}
isuite.status.history[].finishedAt: {type: string, format: date-time}
isuite.status.history[].scheduledFor: {type: string, format: date-time}
isuite.status.history[].spend: {type: object}
isuite.status.history[].spend.gpuSeconds: {type: number, default: '0'}
isuite.status.history[].spend.cost: {type: number}
isuite.status.history[].spend.currency: {type: string}
isuite.status.history[].spend.startupSeconds: {type: number, default: '0'}
isuite.status.history[].spend.warmupSeconds: {type: number, default: '0'}
isuite.status.history[].spend.measuringSeconds: {type: number, default: '0'}
isuite.status.history[].spend.otherSeconds: {type: number, default: '0'}
isuite.status.history[].ready: {type: boolean, required: true}
isuite.status.history[].counts: {type: object, required: true}
isuite.status.history[].counts.ready: {type: integer, required: true}
isuite.status.history[].counts.failed: {type: integer, required: true}
isuite.status.history[].counts.running: {type: integer, required: true}
isuite.status.history[].counts.waiting: {type: integer, required: true}
values: {type: object}
values.global: {type: object}
values.enabled: {type: boolean}
values.image: {type: object}
values.image.repository: {type: string, minLength: 1, required: true, default: inferbench}
values.image.tag: {type: [string, number], default: ''}
values.image.pullPolicy: {enum: [Always, IfNotPresent, Never], required: true, default: IfNotPresent}
values.imagePullSecrets: {type: array, default: []}
values.imagePullSecrets[]: {type: object}
values.imagePullSecrets[].name: {type: string}
values.watchNamespaces: {type: array, default: []}
values.watchNamespaces[]: {type: string, maxLength: 63, rule: '#6b2629'}
values.exporterNamespaces: {type: [array, 'null']}
values.exporterNamespaces[]: {type: string, maxLength: 63, rule: '#6b2629'}
values.rbac: {type: object}
values.rbac.readNodes: {type: boolean, default: true}
values.rbac.readKinds: {type: array, default: [Deployment]}
values.rbac.readKinds[]: {enum: [Deployment, LeaderWorkerSet, LLMInferenceService, InferenceService, DynamoGraphDeployment]}
values.rbac.userRoles: {type: boolean, default: true}
values.networkPolicy: {type: object}
values.networkPolicy.enabled: {type: boolean, default: false}
values.networkPolicy.namespaces: {type: array, default: []}
values.networkPolicy.namespaces[]: {type: string, maxLength: 63, rule: '#6b2629'}
values.networkPolicy.scrapers: {type: array, default: []}
values.networkPolicy.scrapers[]: {type: object, minProperties: 1}
values.networkPolicy.scrapers[].namespaceSelector: {type: object}
values.networkPolicy.scrapers[].namespaceSelector.matchLabels: {type: object}
values.networkPolicy.scrapers[].namespaceSelector.matchExpressions: {type: array}
values.networkPolicy.scrapers[].podSelector: {type: object}
values.networkPolicy.scrapers[].podSelector.matchLabels: {type: object}
values.networkPolicy.scrapers[].podSelector.matchExpressions: {type: array}
values.networkPolicy.scrapers[].ipBlock: {type: object}
values.admissionPolicy: {type: object}
values.admissionPolicy.enabled: {type: boolean, default: false}
values.crds: {type: object}
values.crds.install: {type: boolean, default: true}
values.resources: {type: object}
values.resources.requests: {type: object}
values.resources.limits: {type: object}
values.resources.claims: {type: array}
values.nodeSelector: {type: object}
values.tolerations: {type: array, default: []}
values.tolerations[]: {type: object}
values.metrics: {type: object}
values.metrics.maxScrapeMiB: {type: integer, minimum: 1, default: 10}
values.podMonitor: {type: object}
values.podMonitor.enabled: {type: boolean, default: false}
values.podMonitor.labels: {type: object}
values.podMonitor.labels.*: {type: [string, number, boolean]}
values.podMonitor.interval: {type: string, rule: '#65ec60', default: 5s}
values.serviceMonitor: {type: object}
values.serviceMonitor.enabled: {type: boolean, default: false}
values.serviceMonitor.labels: {type: object}
values.serviceMonitor.labels.*: {type: [string, number, boolean]}
values.serviceMonitor.interval: {type: string, rule: '#65ec60', default: 30s}
values.prometheusRule: {type: object}
values.prometheusRule.enabled: {type: boolean, default: false}
values.prometheusRule.labels: {type: object}
values.prometheusRule.labels.*: {type: [string, number, boolean]}
values.prometheusRule.stuckAfter: {type: string, rule: '#65ec60', default: 1h}
values.dashboards: {type: object}
values.dashboards.sidecar: {type: object}
values.dashboards.sidecar.enabled: {type: boolean, default: false}
values.dashboards.sidecar.namespace: {type: string, default: ''}
values.dashboards.sidecar.label: {type: string, default: grafana_dashboard}
values.dashboards.sidecar.labelValue: {type: [string, number, boolean], default: '1'}
values.dashboards.sidecar.folderAnnotation: {type: string, default: grafana_folder}
values.dashboards.sidecar.folder: {type: [string, number, boolean], default: inferbench}
values.dashboards.grafanaOperator: {type: object}
values.dashboards.grafanaOperator.enabled: {type: boolean, default: false}
values.dashboards.grafanaOperator.namespace: {type: string, default: ''}
values.dashboards.grafanaOperator.instanceSelector: {type: object}
values.dashboards.grafanaOperator.instanceSelector.matchLabels: {type: object}
values.dashboards.grafanaOperator.instanceSelector.matchExpressions: {type: array}
values.dashboards.grafanaOperator.allowCrossNamespaceImport: {type: boolean, default: true}
values.dashboards.grafanaOperator.folder: {type: [string, number, boolean], default: inferbench}
inferbench.init: {}
inferbench.init.--url: {flags: [--url], takes: a value}
inferbench.init.--model: {flags: [--model], takes: a value}
inferbench.init.--concurrency: {flags: [--concurrency], takes: a value, repeats: true}
inferbench.init.--rate: {flags: [--rate], takes: a value, repeats: true}
inferbench.init.--requests: {flags: [--requests], takes: a value}
inferbench.init.--duration: {flags: [--duration], takes: a value}
inferbench.init.--input-tokens: {flags: [--input-tokens], takes: a value}
inferbench.init.--output-tokens: {flags: [--output-tokens], takes: a value}
inferbench.init.--slo: {flags: [--slo], takes: a value, repeats: true}
inferbench.init.--engine: {flags: [--engine], takes: a value, enum: [llama-cpp, ollama, sglang, simulator, tensorrt-llm, tgi, triton, vllm]}
inferbench.init.--gpu: {flags: [--gpu], takes: a value}
inferbench.plan: {}
inferbench.plan.1: {takes: a value, required: true}
inferbench.plan.--manifests: {flags: [--manifests], takes: nothing}
inferbench.doctor: {}
inferbench.doctor.1: {takes: a value}
inferbench.doctor.--format: {flags: [--format], takes: a value, enum: [table, json], default: table}
inferbench.doctor.--namespace: {flags: [-n, --namespace], takes: a value}
inferbench.doctor.--context: {flags: [--context], takes: a value}
inferbench.doctor.--kubeconfig: {flags: [--kubeconfig], takes: a value}
inferbench.run: {}
inferbench.run.1: {takes: a value}
inferbench.run.--url: {flags: [--url], takes: a value}
inferbench.run.--model: {flags: [--model], takes: a value}
inferbench.run.--concurrency: {flags: [--concurrency], takes: a value, repeats: true}
inferbench.run.--rate: {flags: [--rate], takes: a value, repeats: true}
inferbench.run.--requests: {flags: [--requests], takes: a value}
inferbench.run.--duration: {flags: [--duration], takes: a value}
inferbench.run.--input-tokens: {flags: [--input-tokens], takes: a value}
inferbench.run.--output-tokens: {flags: [--output-tokens], takes: a value}
inferbench.run.--slo: {flags: [--slo], takes: a value, repeats: true}
inferbench.run.--output: {flags: [-o, --output], takes: a value}
inferbench.run.--overwrite: {flags: [--overwrite], takes: nothing}
inferbench.run.--simulate: {flags: [--simulate], takes: nothing}
inferbench.run.--claim: {flags: [--claim], takes: a value, repeats: true}
inferbench.run.--config-map: {flags: [--config-map], takes: a value, repeats: true}
inferbench.watch: {}
inferbench.watch.1: {takes: a value, required: true}
inferbench.watch.--timeout: {flags: [--timeout], takes: a value}
inferbench.watch.--namespace: {flags: [-n, --namespace], takes: a value}
inferbench.watch.--context: {flags: [--context], takes: a value}
inferbench.watch.--kubeconfig: {flags: [--kubeconfig], takes: a value}
inferbench.watch.--claim: {flags: [--claim], takes: a value, repeats: true}
inferbench.list: {}
inferbench.list.1: {takes: a value}
inferbench.list.--cluster: {flags: [--cluster], takes: nothing}
inferbench.list.--all-namespaces: {flags: [-A, --all-namespaces], takes: nothing}
inferbench.list.--cells: {flags: [--cells], takes: nothing}
inferbench.list.--limit: {flags: [--limit], takes: a value, type: integer, minimum: 1}
inferbench.list.--format: {flags: [--format], takes: a value, enum: [table, json], default: table}
inferbench.list.--namespace: {flags: [-n, --namespace], takes: a value}
inferbench.list.--context: {flags: [--context], takes: a value}
inferbench.list.--kubeconfig: {flags: [--kubeconfig], takes: a value}
inferbench.list.--claim: {flags: [--claim], takes: a value, repeats: true}
inferbench.report: {}
inferbench.report.1: {takes: a value, repeats: true, required: true}
inferbench.report.--trend: {flags: [--trend], takes: nothing}
inferbench.report.--slo: {flags: [--slo], takes: a value, repeats: true}
inferbench.report.--format: {flags: [--format], takes: a value, enum: [table, markdown, html, json, csv, vllm, parts-csv, replicas-csv, spend-csv, llm-d]}
inferbench.report.--output: {flags: [-o, --output], takes: a value, default: '-'}
inferbench.report.--namespace: {flags: [-n, --namespace], takes: a value}
inferbench.report.--context: {flags: [--context], takes: a value}
inferbench.report.--kubeconfig: {flags: [--kubeconfig], takes: a value}
inferbench.report.--claim: {flags: [--claim], takes: a value, repeats: true}
inferbench.compare: {}
inferbench.compare.1: {takes: a value, required: true}
inferbench.compare.2: {takes: a value, required: true}
inferbench.compare.--slo: {flags: [--slo], takes: a value, repeats: true}
inferbench.compare.--metric: {flags: [--metric], takes: a value, repeats: true, enum: [throughput.requestsPerSecond, throughput.inputsPerSecond, throughput.outputTokensPerSecond, throughput.outputTokensPerSecondPerGpu, ttftMs.mean, ttftMs.p50, ttftMs.p90, ttftMs.p95, ttftMs.p99, tpotMs.mean, tpotMs.p50, tpotMs.p90, tpotMs.p95, tpotMs.p99, itlMs.mean, itlMs.p50, itlMs.p90, itlMs.p95, itlMs.p99, e2eMs.mean, e2eMs.p50, e2eMs.p90, e2eMs.p95, e2eMs.p99, goodput.attainment, goodput.requestsPerSecond, gpu.joulesPerOutputToken]}
inferbench.compare.--format: {flags: [--format], takes: a value, enum: [table, json, markdown], default: table}
inferbench.compare.--namespace: {flags: [-n, --namespace], takes: a value}
inferbench.compare.--context: {flags: [--context], takes: a value}
inferbench.compare.--kubeconfig: {flags: [--kubeconfig], takes: a value}
inferbench.compare.--claim: {flags: [--claim], takes: a value, repeats: true}
inferbench.export: {}
inferbench.export.1: {takes: a value, required: true}
inferbench.export.--objective: {flags: [--objective], takes: a value, enum: [cost, goodput, throughput, latency]}
inferbench.export.--cell: {flags: [--cell], takes: a value}
inferbench.export.--name: {flags: [--name], takes: a value}
inferbench.export.--image: {flags: [--image], takes: a value}
inferbench.export.--slo: {flags: [--slo], takes: a value, repeats: true}
inferbench.export.--namespace: {flags: [-n, --namespace], takes: a value}
inferbench.export.--context: {flags: [--context], takes: a value}
inferbench.export.--kubeconfig: {flags: [--kubeconfig], takes: a value}
inferbench.export.--claim: {flags: [--claim], takes: a value, repeats: true}
inferbench.import: {}
inferbench.import.1: {takes: a value, repeats: true, required: true}
inferbench.import.--output: {flags: [-o, --output], takes: a value, required: true}
inferbench.import.--name: {flags: [--name], takes: a value}
inferbench.import.--slo: {flags: [--slo], takes: a value, repeats: true}
inferbench.import.--overwrite: {flags: [--overwrite], takes: nothing}
inferbench_simulator.engine: {}
inferbench_simulator.engine.--model: {flags: [--model], takes: a value, required: true}
inferbench_simulator.engine.--host: {flags: [--host], takes: a value, default: 127.0.0.1}
inferbench_simulator.engine.--port: {flags: [--port], takes: a value, type: integer, minimum: 0, maximum: 65535, default: 8000}
inferbench_simulator.engine.--gpus: {flags: [--gpus], takes: a value, type: integer, minimum: 1, default: 1}
inferbench_simulator.engine.--nodes: {flags: [--nodes], takes: a value, type: integer, minimum: 1, default: 1}
inferbench_simulator.engine.--node-rank: {flags: [--node-rank], takes: a value, type: integer, minimum: 0, default: 0}
inferbench_simulator.engine.--leader-host: {flags: [--leader-host], takes: a value, default: 127.0.0.1}
inferbench_simulator.engine.--leader-port: {flags: [--leader-port], takes: a value, type: integer, minimum: 0, maximum: 65535, default: 29501}
inferbench_simulator.engine.--tensor-parallel-size: {flags: [--tensor-parallel-size], takes: a value, type: integer, minimum: 1}
inferbench_simulator.engine.--pipeline-parallel-size: {flags: [--pipeline-parallel-size], takes: a value, type: integer, minimum: 1, default: 1}
inferbench_simulator.engine.--data-parallel-size: {flags: [--data-parallel-size], takes: a value, type: integer, minimum: 1, default: 1}
inferbench_simulator.engine.--role: {flags: [--role], takes: a value, enum: [prefill, decode]}
inferbench_simulator.engine.--kv-host: {flags: [--kv-host], takes: a value, default: 127.0.0.1}
inferbench_simulator.engine.--kv-port: {flags: [--kv-port], takes: a value, type: integer, minimum: 0, maximum: 65535, default: 8998}
inferbench_simulator.engine.--no-kv-transfer: {flags: [--no-kv-transfer], takes: nothing}
inferbench_simulator.engine.--transfer-gb-per-s: {flags: [--transfer-gb-per-s], takes: a value, type: number, minimum: 0.001}
inferbench_simulator.engine.--startup-seconds: {flags: [--startup-seconds], takes: a value, type: number, minimum: 0, default: 0}
inferbench_simulator.engine.--gpu: {flags: [--gpu], takes: a value}
inferbench_simulator.engine.--billions: {flags: [--billions], takes: a value, type: number, minimum: 0.001, maximum: 100000.0}
inferbench_simulator.engine.--dtype: {flags: [--dtype], takes: a value, enum: [float16, bfloat16, float32]}
inferbench_simulator.engine.--quantization: {flags: [--quantization], takes: a value}
inferbench_simulator.engine.--memory-fraction: {flags: [--memory-fraction], takes: a value, type: number, minimum: 0, maximum: 1, default: 0.9}
inferbench_simulator.engine.--eager: {flags: [--eager], takes: nothing}
inferbench_simulator.engine.--prefix-caching: {flags: [--prefix-caching, --no-prefix-caching], takes: nothing}
inferbench_simulator.engine.--disk-cache-gb: {flags: [--disk-cache-gb], takes: a value, type: number, minimum: 0, maximum: 1000000.0, default: 0}
inferbench_simulator.engine.--kv-cache-tokens: {flags: [--kv-cache-tokens], takes: a value, type: integer, minimum: 1}
inferbench_simulator.engine.--max-sequences: {flags: [--max-sequences], takes: a value, type: integer, minimum: 1, default: 256}
inferbench_simulator.engine.--prefill-tokens-per-step: {flags: [--prefill-tokens-per-step], takes: a value, type: integer, minimum: 1, default: 2048}
inferbench_simulator.engine.--max-model-len: {flags: [--max-model-len], takes: a value, type: integer, minimum: 1}
inferbench_simulator.engine.--whole-context: {flags: [--whole-context], takes: nothing}
inferbench_simulator.engine.--step-ms: {flags: [--step-ms], takes: a value, type: number, minimum: 0}
inferbench_simulator.engine.--decode-ms-per-sequence: {flags: [--decode-ms-per-sequence], takes: a value, type: number, minimum: 0}
inferbench_simulator.engine.--prefill-ms-per-token: {flags: [--prefill-ms-per-token], takes: a value, type: number, minimum: 0}
inferbench_simulator.engine.--adapters: {flags: [--adapters], takes: a value}
inferbench_simulator.engine.--enable-prompt-tokens-details: {flags: [--enable-prompt-tokens-details], takes: nothing}
inferbench_simulator.engine.--api-key: {flags: [--api-key], takes: a value}
inferbench_simulator.engine.--say: {flags: [--say], takes: a value, repeats: true}
inferbench_simulator.engine.--exit-status: {flags: [--exit-status], takes: a value, type: integer, minimum: 0, maximum: 255}
inferbench_simulator.exporter: {}
inferbench_simulator.exporter.--node: {flags: [--node], takes: a value, required: true}
inferbench_simulator.exporter.--host: {flags: [--host], takes: a value, default: 0.0.0.0}
inferbench_simulator.exporter.--port: {flags: [--port], takes: a value, type: integer, minimum: 0, maximum: 65535, default: 9400}
inferbench_simulator.exporter.--refresh-seconds: {flags: [--refresh-seconds], takes: a value, type: number, minimum: 0, default: 1}
inferbench_simulator.exporter.--names: {flags: [--names], takes: a value, enum: ['4.8', '4.9'], default: '4.8'}
inferbench_benchmark_budget_cost: {kind: gauge, labels: [benchmark, namespace]}
inferbench_benchmark_budget_gpu_seconds: {kind: gauge, labels: [benchmark, namespace]}
inferbench_benchmark_condition: {kind: gauge, labels: [benchmark, condition, namespace, reason, status]}
inferbench_benchmark_failure_info: {kind: gauge, labels: [benchmark, namespace, reason]}
inferbench_benchmark_info: {kind: gauge, labels: [benchmark, engine, gpu, model, namespace, run, simulated]}
inferbench_benchmark_measurements_done: {kind: gauge, labels: [benchmark, namespace, run]}
inferbench_benchmark_measurements_planned: {kind: gauge, labels: [benchmark, namespace, run]}
inferbench_benchmark_phase: {kind: gauge, labels: [benchmark, namespace, phase]}
inferbench_benchmark_results_omitted: {kind: gauge, labels: [benchmark, namespace, reason, run]}
inferbench_benchmark_run_energy_joules: {kind: gauge, labels: [benchmark, namespace, run, simulated]}
inferbench_benchmark_run_finish_timestamp_seconds: {kind: gauge, labels: [benchmark, namespace, run]}
inferbench_benchmark_run_start_timestamp_seconds: {kind: gauge, labels: [benchmark, namespace, run]}
inferbench_benchmark_spend_cost: {kind: gauge, labels: [benchmark, currency, namespace, run, simulated]}
inferbench_benchmark_spend_gpu_seconds: {kind: gauge, labels: [benchmark, namespace, part, run, simulated]}
inferbench_class_e2e_seconds: {kind: histogram, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_failed_requests_total: {kind: counter, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_good_output_tokens_total: {kind: counter, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_good_requests_total: {kind: counter, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_input_tokens_total: {kind: counter, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_inputs_total: {kind: counter, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_itl_seconds: {kind: histogram, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_output_tokens_total: {kind: counter, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_queue_seconds: {kind: histogram, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_requests_total: {kind: counter, labels: [benchmark, class, concurrency, namespace, outcome, rate, scenario, simulated, speed]}
inferbench_class_tpot_seconds: {kind: histogram, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_class_ttft_seconds: {kind: histogram, labels: [benchmark, class, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_e2e_seconds: {kind: histogram, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_engine_accepted_draft_tokens_total: {kind: counter, labels: [benchmark, namespace, simulated]}
inferbench_engine_draft_tokens_total: {kind: counter, labels: [benchmark, namespace, simulated]}
inferbench_engine_kv_cache_usage_ratio: {kind: gauge, labels: [benchmark, namespace, simulated]}
inferbench_engine_preemptions_total: {kind: counter, labels: [benchmark, namespace, simulated]}
inferbench_engine_prefix_cache_hit_tokens_total: {kind: counter, labels: [benchmark, namespace, simulated]}
inferbench_engine_prefix_cache_query_tokens_total: {kind: counter, labels: [benchmark, namespace, simulated]}
inferbench_engine_queue_depth: {kind: gauge, labels: [benchmark, namespace, simulated]}
inferbench_engine_running_requests: {kind: gauge, labels: [benchmark, namespace, simulated]}
inferbench_failed_requests_total: {kind: counter, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_good_output_tokens_total: {kind: counter, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_good_requests_total: {kind: counter, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_gpu_energy_joules_total: {kind: counter, labels: [benchmark, namespace, simulated, uuid]}
inferbench_gpu_memory_used_bytes: {kind: gauge, labels: [benchmark, namespace, simulated, uuid]}
inferbench_gpu_power_watts: {kind: gauge, labels: [benchmark, namespace, simulated, uuid]}
inferbench_gpu_shared: {kind: gauge, labels: [benchmark, namespace, simulated, uuid]}
inferbench_gpu_temperature_celsius: {kind: gauge, labels: [benchmark, namespace, simulated, uuid]}
inferbench_gpu_throttled: {kind: gauge, labels: [benchmark, namespace, simulated, uuid]}
inferbench_gpu_utilization_ratio: {kind: gauge, labels: [benchmark, namespace, simulated, uuid]}
inferbench_input_tokens_total: {kind: counter, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_inputs_total: {kind: counter, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_itl_seconds: {kind: histogram, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_offered_load: {kind: gauge, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_operator_active_loops: {kind: gauge, labels: []}
inferbench_operator_omitted_resources: {kind: gauge, labels: [part]}
inferbench_operator_reconcile_duration_seconds: {kind: histogram, labels: []}
inferbench_operator_reconciles_total: {kind: counter, labels: [outcome]}
inferbench_operator_scrape_limit_bytes: {kind: gauge, labels: []}
inferbench_output_tokens_total: {kind: counter, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_queue_seconds: {kind: histogram, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_replica_kv_cache_usage_ratio: {kind: gauge, labels: []}
inferbench_replica_output_tokens_total: {kind: counter, labels: []}
inferbench_replica_prefix_cache_hit_tokens_total: {kind: counter, labels: []}
inferbench_replica_prefix_cache_query_tokens_total: {kind: counter, labels: []}
inferbench_replica_queue_depth: {kind: gauge, labels: []}
inferbench_replica_requests_total: {kind: counter, labels: []}
inferbench_replica_running_requests: {kind: gauge, labels: []}
inferbench_requests_in_flight: {kind: gauge, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_requests_total: {kind: counter, labels: [benchmark, concurrency, namespace, outcome, rate, scenario, simulated, speed]}
inferbench_result_class_e2e_seconds: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_class_good_output_tokens_per_second: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_class_good_requests_per_second: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_class_input_tokens: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_class_input_tokens_per_second: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_class_itl_seconds: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_class_output_tokens: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_class_output_tokens_per_second: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_class_queue_seconds: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_class_requests: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, outcome, run, scenario, simulated]}
inferbench_result_class_requests_per_second: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_class_slo_attainment_ratio: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_class_tpot_seconds: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_class_ttft_seconds: {kind: gauge, labels: [benchmark, class, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_cost_per_million_good_output_tokens: {kind: gauge, labels: [benchmark, currency, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_cost_per_million_output_tokens: {kind: gauge, labels: [benchmark, currency, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_e2e_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_good_output_tokens_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_good_requests_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_gpu_energy_joules: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_gpu_energy_per_output_token_joules: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_gpu_power_watts: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_input_tokens: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_input_tokens_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_itl_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_kv_transferred_bytes: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_output_tokens: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_output_tokens_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_output_tokens_per_second_per_gpu: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_queue_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_replica_cache_hit_ratio: {kind: gauge, labels: [benchmark, load, load_kind, namespace, replica, role, run, scenario, simulated]}
inferbench_result_replica_gpu_utilization_ratio: {kind: gauge, labels: [benchmark, load, load_kind, namespace, replica, role, run, scenario, simulated]}
inferbench_result_replica_peak_queue_depth: {kind: gauge, labels: [benchmark, load, load_kind, namespace, replica, role, run, scenario, simulated]}
inferbench_result_replica_request_share_ratio: {kind: gauge, labels: [benchmark, load, load_kind, namespace, replica, role, run, scenario, simulated]}
inferbench_result_requests: {kind: gauge, labels: [benchmark, load, load_kind, namespace, outcome, run, scenario, simulated]}
inferbench_result_requests_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_slo_attainment_ratio: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated]}
inferbench_result_stage_e2e_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage, statistic]}
inferbench_result_stage_good_output_tokens_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_good_requests_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_input_tokens: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_input_tokens_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_itl_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage, statistic]}
inferbench_result_stage_output_tokens: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_output_tokens_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_queue_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage, statistic]}
inferbench_result_stage_rate: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_requests: {kind: gauge, labels: [benchmark, load, load_kind, namespace, outcome, run, scenario, simulated, stage]}
inferbench_result_stage_requests_per_second: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_slo_attainment_ratio: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage]}
inferbench_result_stage_tpot_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage, statistic]}
inferbench_result_stage_ttft_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, stage, statistic]}
inferbench_result_tpot_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_result_ttft_seconds: {kind: gauge, labels: [benchmark, load, load_kind, namespace, run, scenario, simulated, statistic]}
inferbench_stage: {kind: gauge, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_suite_budget_cost: {kind: gauge, labels: [namespace, suite]}
inferbench_suite_budget_gpu_seconds: {kind: gauge, labels: [namespace, suite]}
inferbench_suite_spend_cost: {kind: gauge, labels: [currency, namespace, simulated, suite]}
inferbench_suite_spend_gpu_seconds: {kind: gauge, labels: [namespace, part, simulated, suite]}
inferbench_tpot_seconds: {kind: histogram, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
inferbench_ttft_seconds: {kind: histogram, labels: [benchmark, concurrency, namespace, rate, scenario, simulated, speed]}
load: {}
load.source: {position: 1, required: true}
load.slo: {default: null}
load.namespace: {default: null}
load.context: {default: null}
load.kubeconfig: {default: null}
load.claims: {default: null}
frames.gpu.benchmark: {dtype: str}
frames.gpu.axis_NAME: {dtype: str}
frames.gpu.scenario: {dtype: str}
frames.gpu.concurrency: {dtype: Int64}
frames.gpu.rate: {dtype: Float64}
frames.gpu.speed: {dtype: Float64}
frames.gpu.repeat: {dtype: int64}
frames.gpu.probe: {dtype: bool}
frames.gpu.at: {dtype: 'datetime64[us, UTC]'}
frames.gpu.in_window: {dtype: bool}
frames.gpu.uuid: {dtype: str}
frames.gpu.replica: {dtype: string}
frames.gpu.utilization_percent: {dtype: Float64}
frames.gpu.memory_mib: {dtype: Float64}
frames.gpu.power_watts: {dtype: Float64}
frames.gpu.energy_joules: {dtype: Float64}
frames.gpu.celsius: {dtype: Float64}
frames.gpu.simulated: {dtype: bool}
frames.gpu.valid: {dtype: bool}
frames.parts.benchmark: {dtype: str}
frames.parts.axis_NAME: {dtype: str}
frames.parts.scenario: {dtype: str}
frames.parts.concurrency: {dtype: Int64}
frames.parts.rate: {dtype: Float64}
frames.parts.speed: {dtype: Float64}
frames.parts.class: {dtype: str}
frames.parts.stage: {dtype: Int64}
frames.parts.stage_rate: {dtype: Float64}
frames.parts.ramp: {dtype: boolean}
frames.parts.simulated: {dtype: boolean}
frames.parts.estimated: {dtype: boolean}
frames.parts.repeats: {dtype: Int64}
frames.parts.seconds: {dtype: Float64}
frames.parts.succeeded: {dtype: Int64}
frames.parts.failed: {dtype: Int64}
frames.parts.correct: {dtype: Int64}
frames.parts.timeouts: {dtype: Int64}
frames.parts.input_tokens: {dtype: Int64}
frames.parts.output_tokens: {dtype: Int64}
frames.parts.input_tokens_per_request: {dtype: Float64}
frames.parts.output_tokens_per_request: {dtype: Float64}
frames.parts.requests_per_second: {dtype: Float64}
frames.parts.inputs_per_second: {dtype: Float64}
frames.parts.input_tokens_per_second: {dtype: Float64}
frames.parts.output_tokens_per_second: {dtype: Float64}
frames.parts.output_tokens_per_second_per_gpu: {dtype: Float64}
frames.parts.total_tokens_per_second: {dtype: Float64}
frames.parts.peak_output_tokens_per_second: {dtype: Float64}
frames.parts.decode_tokens_per_second_per_user: {dtype: Float64}
frames.parts.e2e_tokens_per_second_per_user: {dtype: Float64}
frames.parts.ttft_mean_ms: {dtype: Float64}
frames.parts.ttft_p50_ms: {dtype: Float64}
frames.parts.ttft_p90_ms: {dtype: Float64}
frames.parts.ttft_p95_ms: {dtype: Float64}
frames.parts.ttft_p99_ms: {dtype: Float64}
frames.parts.ttft_max_ms: {dtype: Float64}
frames.parts.tpot_mean_ms: {dtype: Float64}
frames.parts.tpot_p50_ms: {dtype: Float64}
frames.parts.tpot_p90_ms: {dtype: Float64}
frames.parts.tpot_p95_ms: {dtype: Float64}
frames.parts.tpot_p99_ms: {dtype: Float64}
frames.parts.tpot_max_ms: {dtype: Float64}
frames.parts.itl_mean_ms: {dtype: Float64}
frames.parts.itl_p50_ms: {dtype: Float64}
frames.parts.itl_p90_ms: {dtype: Float64}
frames.parts.itl_p95_ms: {dtype: Float64}
frames.parts.itl_p99_ms: {dtype: Float64}
frames.parts.itl_max_ms: {dtype: Float64}
frames.parts.e2e_mean_ms: {dtype: Float64}
frames.parts.e2e_p50_ms: {dtype: Float64}
frames.parts.e2e_p90_ms: {dtype: Float64}
frames.parts.e2e_p95_ms: {dtype: Float64}
frames.parts.e2e_p99_ms: {dtype: Float64}
frames.parts.e2e_max_ms: {dtype: Float64}
frames.parts.queue_mean_ms: {dtype: Float64}
frames.parts.queue_p50_ms: {dtype: Float64}
frames.parts.queue_p90_ms: {dtype: Float64}
frames.parts.queue_p95_ms: {dtype: Float64}
frames.parts.queue_p99_ms: {dtype: Float64}
frames.parts.queue_max_ms: {dtype: Float64}
frames.parts.itl_share: {dtype: Float64}
frames.parts.attainment: {dtype: Float64}
frames.parts.good_requests_per_second: {dtype: Float64}
frames.parts.good_output_tokens_per_second: {dtype: Float64}
frames.parts.sessions: {dtype: Int64}
frames.parts.session_mean_ms: {dtype: Float64}
frames.parts.session_p50_ms: {dtype: Float64}
frames.parts.session_p90_ms: {dtype: Float64}
frames.parts.session_p95_ms: {dtype: Float64}
frames.parts.session_p99_ms: {dtype: Float64}
frames.parts.session_max_ms: {dtype: Float64}
frames.parts.cache_hit_rate: {dtype: Float64}
frames.parts.ideal_cache_hit_rate: {dtype: Float64}
frames.parts.slo: {dtype: str}
frames.parts.slo_met: {dtype: boolean}
frames.parts.slo_why_missed: {dtype: str}
frames.parts.commonest_error: {dtype: str}
frames.parts.valid: {dtype: boolean}
frames.points.benchmark: {dtype: str}
frames.points.axis_NAME: {dtype: str}
frames.points.simulated: {dtype: boolean}
frames.points.valid: {dtype: boolean}
frames.points.phase: {dtype: str}
frames.points.failure: {dtype: str}
frames.points.model: {dtype: str}
frames.points.engine: {dtype: str}
frames.points.gpu: {dtype: str}
frames.points.gpu_count: {dtype: Int64}
frames.points.layout: {dtype: str}
frames.points.replicas: {dtype: Int64}
frames.points.prefill_replicas: {dtype: Int64}
frames.points.nodes: {dtype: Int64}
frames.points.router_policy: {dtype: str}
frames.points.dtype: {dtype: str}
frames.points.quantization: {dtype: str}
frames.points.best: {dtype: boolean}
frames.points.on_frontier: {dtype: boolean}
frames.points.scenario: {dtype: str}
frames.points.concurrency: {dtype: Int64}
frames.points.rate: {dtype: Float64}
frames.points.speed: {dtype: Float64}
frames.points.usable: {dtype: boolean}
frames.points.estimated: {dtype: boolean}
frames.points.repeats: {dtype: Int64}
frames.points.seconds: {dtype: Float64}
frames.points.peak_concurrency: {dtype: Int64}
frames.points.succeeded: {dtype: Int64}
frames.points.failed: {dtype: Int64}
frames.points.correct: {dtype: Int64}
frames.points.timeouts: {dtype: Int64}
frames.points.input_tokens: {dtype: Int64}
frames.points.output_tokens: {dtype: Int64}
frames.points.input_tokens_per_request: {dtype: Float64}
frames.points.output_tokens_per_request: {dtype: Float64}
frames.points.requests_per_second: {dtype: Float64}
frames.points.inputs_per_second: {dtype: Float64}
frames.points.input_tokens_per_second: {dtype: Float64}
frames.points.output_tokens_per_second: {dtype: Float64}
frames.points.output_tokens_per_second_per_gpu: {dtype: Float64}
frames.points.total_tokens_per_second: {dtype: Float64}
frames.points.peak_output_tokens_per_second: {dtype: Float64}
frames.points.decode_tokens_per_second_per_user: {dtype: Float64}
frames.points.e2e_tokens_per_second_per_user: {dtype: Float64}
frames.points.ttft_mean_ms: {dtype: Float64}
frames.points.ttft_p50_ms: {dtype: Float64}
frames.points.ttft_p90_ms: {dtype: Float64}
frames.points.ttft_p95_ms: {dtype: Float64}
frames.points.ttft_p99_ms: {dtype: Float64}
frames.points.ttft_max_ms: {dtype: Float64}
frames.points.tpot_mean_ms: {dtype: Float64}
frames.points.tpot_p50_ms: {dtype: Float64}
frames.points.tpot_p90_ms: {dtype: Float64}
frames.points.tpot_p95_ms: {dtype: Float64}
frames.points.tpot_p99_ms: {dtype: Float64}
frames.points.tpot_max_ms: {dtype: Float64}
frames.points.itl_mean_ms: {dtype: Float64}
frames.points.itl_p50_ms: {dtype: Float64}
frames.points.itl_p90_ms: {dtype: Float64}
frames.points.itl_p95_ms: {dtype: Float64}
frames.points.itl_p99_ms: {dtype: Float64}
frames.points.itl_max_ms: {dtype: Float64}
frames.points.e2e_mean_ms: {dtype: Float64}
frames.points.e2e_p50_ms: {dtype: Float64}
frames.points.e2e_p90_ms: {dtype: Float64}
frames.points.e2e_p95_ms: {dtype: Float64}
frames.points.e2e_p99_ms: {dtype: Float64}
frames.points.e2e_max_ms: {dtype: Float64}
frames.points.queue_mean_ms: {dtype: Float64}
frames.points.queue_p50_ms: {dtype: Float64}
frames.points.queue_p90_ms: {dtype: Float64}
frames.points.queue_p95_ms: {dtype: Float64}
frames.points.queue_p99_ms: {dtype: Float64}
frames.points.queue_max_ms: {dtype: Float64}
frames.points.itl_share: {dtype: Float64}
frames.points.slo: {dtype: str}
frames.points.slo_met: {dtype: boolean}
frames.points.attainment: {dtype: Float64}
frames.points.good_requests_per_second: {dtype: Float64}
frames.points.good_output_tokens_per_second: {dtype: Float64}
frames.points.recovery_seconds: {dtype: Float64}
frames.points.sessions: {dtype: Int64}
frames.points.session_mean_ms: {dtype: Float64}
frames.points.session_p50_ms: {dtype: Float64}
frames.points.session_p90_ms: {dtype: Float64}
frames.points.session_p95_ms: {dtype: Float64}
frames.points.session_p99_ms: {dtype: Float64}
frames.points.session_max_ms: {dtype: Float64}
frames.points.cache_hit_rate: {dtype: Float64}
frames.points.ideal_cache_hit_rate: {dtype: Float64}
frames.points.gpu_simulated: {dtype: boolean}
frames.points.gpu_utilization_percent: {dtype: Float64}
frames.points.gpu_mean_memory_mib: {dtype: Float64}
frames.points.gpu_peak_memory_mib: {dtype: Float64}
frames.points.gpu_mean_power_watts: {dtype: Float64}
frames.points.gpu_energy_joules: {dtype: Float64}
frames.points.gpu_joules_per_output_token: {dtype: Float64}
frames.points.gpu_joules_per_input_token: {dtype: Float64}
frames.points.gpu_max_temperature_celsius: {dtype: Float64}
frames.points.mean_cpu_cores: {dtype: Float64}
frames.points.peak_queue_depth: {dtype: Float64}
frames.points.peak_kv_cache_usage: {dtype: Float64}
frames.points.prefix_cache_hit_rate: {dtype: Float64}
frames.points.speculation_acceptance: {dtype: Float64}
frames.points.preemptions: {dtype: Int64}
frames.points.engine_output_tokens: {dtype: Int64}
frames.points.kv_transferred_bytes: {dtype: Float64}
frames.points.currency: {dtype: str}
frames.points.cost_per_hour: {dtype: Float64}
frames.points.cost_per_million_input_tokens: {dtype: Float64}
frames.points.cost_per_million_output_tokens: {dtype: Float64}
frames.points.cost_per_million_good_output_tokens: {dtype: Float64}
frames.points.tokens_per_second_per_hourly_price: {dtype: Float64}
frames.points.output_tokens_per_second_stdev: {dtype: Float64}
frames.points.output_tokens_per_second_ci95_low: {dtype: Float64}
frames.points.output_tokens_per_second_ci95_high: {dtype: Float64}
frames.points.inputs_per_second_stdev: {dtype: Float64}
frames.points.inputs_per_second_ci95_low: {dtype: Float64}
frames.points.inputs_per_second_ci95_high: {dtype: Float64}
frames.points.good_requests_per_second_stdev: {dtype: Float64}
frames.points.good_requests_per_second_ci95_low: {dtype: Float64}
frames.points.good_requests_per_second_ci95_high: {dtype: Float64}
frames.points.ttft_p50_ms_stdev: {dtype: Float64}
frames.points.ttft_p50_ms_ci95_low: {dtype: Float64}
frames.points.ttft_p50_ms_ci95_high: {dtype: Float64}
frames.points.ttft_p95_ms_stdev: {dtype: Float64}
frames.points.ttft_p95_ms_ci95_low: {dtype: Float64}
frames.points.ttft_p95_ms_ci95_high: {dtype: Float64}
frames.points.ttft_p99_ms_stdev: {dtype: Float64}
frames.points.ttft_p99_ms_ci95_low: {dtype: Float64}
frames.points.ttft_p99_ms_ci95_high: {dtype: Float64}
frames.points.tpot_p50_ms_stdev: {dtype: Float64}
frames.points.tpot_p50_ms_ci95_low: {dtype: Float64}
frames.points.tpot_p50_ms_ci95_high: {dtype: Float64}
frames.points.tpot_p99_ms_stdev: {dtype: Float64}
frames.points.tpot_p99_ms_ci95_low: {dtype: Float64}
frames.points.tpot_p99_ms_ci95_high: {dtype: Float64}
frames.points.e2e_p50_ms_stdev: {dtype: Float64}
frames.points.e2e_p50_ms_ci95_low: {dtype: Float64}
frames.points.e2e_p50_ms_ci95_high: {dtype: Float64}
frames.points.run_id: {dtype: str}
frames.points.started_at: {dtype: 'datetime64[us, UTC]'}
frames.points.finished_at: {dtype: 'datetime64[us, UTC]'}
frames.points.image: {dtype: str}
frames.points.image_digest: {dtype: str}
frames.points.engine_version: {dtype: str}
frames.points.gpu_product: {dtype: str}
frames.points.driver_version: {dtype: str}
frames.points.node: {dtype: str}
frames.points.cuda_graphs: {dtype: boolean}
frames.points.notes: {dtype: str}
frames.points.errors: {dtype: str}
frames.points.commonest_error: {dtype: str}
frames.points.slo_outcome: {dtype: str}
frames.points.slo_why_missed: {dtype: str}
frames.points.spend_gpu_seconds: {dtype: Float64}
frames.points.spend_startup_seconds: {dtype: Float64}
frames.points.spend_warmup_seconds: {dtype: Float64}
frames.points.spend_measuring_seconds: {dtype: Float64}
frames.points.spend_other_seconds: {dtype: Float64}
frames.points.spend_cost: {dtype: Float64}
frames.points.spend_currency: {dtype: str}
frames.replicas.benchmark: {dtype: str}
frames.replicas.axis_NAME: {dtype: str}
frames.replicas.scenario: {dtype: str}
frames.replicas.concurrency: {dtype: Int64}
frames.replicas.rate: {dtype: Float64}
frames.replicas.speed: {dtype: Float64}
frames.replicas.simulated: {dtype: boolean}
frames.replicas.replica: {dtype: str}
frames.replicas.role: {dtype: str}
frames.replicas.requests: {dtype: Int64}
frames.replicas.share: {dtype: Float64}
frames.replicas.gpu_simulated: {dtype: boolean}
frames.replicas.gpu_utilization_percent: {dtype: Float64}
frames.replicas.gpu_mean_memory_mib: {dtype: Float64}
frames.replicas.gpu_peak_memory_mib: {dtype: Float64}
frames.replicas.gpu_mean_power_watts: {dtype: Float64}
frames.replicas.gpu_energy_joules: {dtype: Float64}
frames.replicas.gpu_joules_per_output_token: {dtype: Float64}
frames.replicas.gpu_joules_per_input_token: {dtype: Float64}
frames.replicas.gpu_max_temperature_celsius: {dtype: Float64}
frames.replicas.mean_cpu_cores: {dtype: Float64}
frames.replicas.peak_queue_depth: {dtype: Float64}
frames.replicas.peak_kv_cache_usage: {dtype: Float64}
frames.replicas.prefix_cache_hit_rate: {dtype: Float64}
frames.replicas.speculation_acceptance: {dtype: Float64}
frames.replicas.preemptions: {dtype: Int64}
frames.replicas.engine_output_tokens: {dtype: Int64}
frames.replicas.kv_transferred_bytes: {dtype: Float64}
frames.replicas.valid: {dtype: boolean}
frames.requests.benchmark: {dtype: str}
frames.requests.axis_NAME: {dtype: str}
frames.requests.scenario: {dtype: str}
frames.requests.concurrency: {dtype: Int64}
frames.requests.rate: {dtype: Float64}
frames.requests.speed: {dtype: Float64}
frames.requests.repeat: {dtype: int64}
frames.requests.probe: {dtype: bool}
frames.requests.class: {dtype: string}
frames.requests.stage: {dtype: Int64}
frames.requests.sent_at: {dtype: 'datetime64[us, UTC]'}
frames.requests.queue_ms: {dtype: Float64}
frames.requests.ttft_ms: {dtype: Float64}
frames.requests.tpot_ms: {dtype: Float64}
frames.requests.e2e_ms: {dtype: Float64}
frames.requests.inputs: {dtype: Int64}
frames.requests.input_tokens: {dtype: Int64}
frames.requests.output_tokens: {dtype: Int64}
frames.requests.hidden_tokens: {dtype: Int64}
frames.requests.asked_input_tokens: {dtype: Int64}
frames.requests.asked_output_tokens: {dtype: Int64}
frames.requests.wrong_answer: {dtype: bool}
frames.requests.error: {dtype: string}
frames.requests.simulated: {dtype: bool}
frames.requests.sampled: {dtype: bool}
frames.requests.valid: {dtype: bool}
frames.spend.benchmark: {dtype: str}
frames.spend.axis_NAME: {dtype: str}
frames.spend.suite: {dtype: str}
frames.spend.simulated: {dtype: boolean}
frames.spend.spend_gpu_seconds: {dtype: Float64}
frames.spend.spend_startup_seconds: {dtype: Float64}
frames.spend.spend_warmup_seconds: {dtype: Float64}
frames.spend.spend_measuring_seconds: {dtype: Float64}
frames.spend.spend_other_seconds: {dtype: Float64}
frames.spend.spend_cost: {dtype: Float64}
frames.spend.spend_currency: {dtype: str}
