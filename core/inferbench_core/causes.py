"""Why engines fail: the words that each cause leaves in a log or a reply, and what to change."""

import re
from typing import NamedTuple


class Cause(NamedTuple):
    reason: str
    signs: list[str]  # patterns
    hint: str
    may_be_a_warning: bool = False  # whose line is followed by an error that says less

    def shows_in(self, line: str) -> bool:
        return any(re.search(sign, line) for sign in self.signs)


_MORE_MEMORY = "Raise gpu.count, choose a larger gpu.model, or use a quantized model"
_OTHER_CARD = "Choose another gpu.model, or an engine.image and engine.quantization that support this card."

# In order: a cause comes before those that it drags along, as a full GPU does an NCCL error.
CAUSES = [
    Cause(
        "BadArgument",
        [
            "unrecognized arguments:",
            r"was removed in SGLang \d",
            "error: invalid argument:",
            "error while handling (argument|environment variable)",
            "error: (unexpected argument|invalid value|argument -|the argument .{0,200} cannot be used)",
            "Error: (No such option|Invalid value)",
            r"EngineArgs.__init__\(\) got an unexpected keyword argument",
            "Only 1 can be set between `dtype` and `quantize`",
            "Prefix caching is only supported with flashinfer",
            r"n_seq_max must be <= \d+",
            "served_model_name cannot contain a colon",
        ],
        "Correct engine.args, or the setting that the line names. Flags differ between the versions of engine.image.",
    ),
    Cause(
        "BadQuantization",
        [
            "Unknown quantization method",
            "Cannot find the config file for",
            "does not match the quantization method",
            "is not supported for quantization method",
        ],
        "engine.quantization must suit the checkpoint and engine.dtype. A quantized checkpoint needs no such setting.",
    ),
    Cause(
        "CommandNotFound",
        [
            r'exec: "[^"]*": (executable file not found|stat .{0,999} no such file)',
            r"exec: \S+: not found",
            "No module named sglang",
        ],
        "engine.image does not hold this engine. Check it against engine.type, or engine.command.",
    ),
    Cause(
        "DriverMismatch",
        [
            "the provided PTX was compiled with an unsupported toolchain",
            "Error 80[34]: (forward compatibility was attempted|system has unsupported display driver)",
            "The NVIDIA driver on your system is too old",
            "CUDA driver version is insufficient for CUDA runtime version",
            "unsatisfied condition: cuda>=",
        ],
        "Choose an engine.image whose CUDA suits the node's driver (CUDA 13 needs 580 or newer), or change the driver.",
        may_be_a_warning=True,
    ),
    Cause(
        "UnsupportedDtype",
        ["Bfloat16 is only supported on GPUs with compute capability", "Pre SM 80 GPUs do not support bfloat16"],
        "Set engine.dtype to float16, or choose a gpu.model with compute capability 8.0 or more.",
    ),
    Cause(
        "UnsupportedGpu",
        [
            "no kernel image is available for execution on the device",
            "HIP error: invalid device function",
            "is not supported for the current GPU",
            "No valid attention backend found",
            r"SGLang only supports sm\d+ and above",
            "is not defined for option 'gpu-name'",
            r"GPU with CUDA capability \d+ \d+ is not supported",
            "has no device code compatible with",
            "Assertion failed: Unsupported architecture",
        ],
        _OTHER_CARD,
    ),
    Cause(
        "GpuInUse",
        ["on startup is less than (desired GPU memory|the engine's budget)", "The memory capacity is unbalanced"],
        "Another process holds the GPU's memory. Set gpu.exclusiveNode, or lower the memory fraction in engine.args.",
    ),
    Cause(
        "KvCacheTooSmall",
        [
            "KV cache is needed, which is larger than the available KV cache memory",
            "Not enough memory to handle `max_total_tokens=",
            "Impossible to fit in any sequence in kvCache",
        ],
        "Lower engine.maxModelLen, or raise gpu.count.",
    ),
    Cause(
        "NoRoomForKvCache",
        [
            "No available memory for the cache blocks",
            "Cannot auto-fit max_model_len",
            "Not enough memory. Please try to increase --mem-fraction-static",
            "Loaded weights leave no GPU memory for the KV cache",
        ],
        f"{_MORE_MEMORY}; or raise the memory fraction in engine.args.",
    ),
    Cause(
        "OutOfMemory",
        [
            "(CUDA|HIP) out of memory",
            r"torch\.(cuda\.)?OutOfMemoryError: ",
            "((CUDA|HIP|ROCm) (runtime )?error|cudaMalloc failed).{0,200}: out of memory|CUBLAS_STATUS_ALLOC_FAILED",
            "Failed to load model - not enough GPU memory",
            r"Not enough memory to handle \d+ prefill tokens",
            "Executor creation failed due to insufficient GPU memory",
        ],
        f"{_MORE_MEMORY}; or lower engine.maxModelLen or engine.maxSequences.",
    ),
    Cause(
        "ContextAboveModelLimit",
        ["is greater than the derived (max_model_len|context_length)"],
        "Lower engine.maxModelLen to the model's limit, or to the draft model's.",
    ),
    Cause(
        "BadTensorParallelSize",
        [r"must be divisible by (tensor parallel size|`num_shards`|tp_size)", r"num_heads % \w*tp_size == 0"],
        "Choose a gpu.count that divides the model's number of attention heads.",
    ),
    Cause(
        "TooFewGpus",
        [
            "is larger than the number of available GPUs",
            "Failed to infer device type",
            r"No accelerator \(CUDA",
            "No GPU devices found on the node",
            "No (CUDA|HIP) GPUs are available|error: invalid device ordinal",
            "Found no NVIDIA driver on your system",
        ],
        "Check gpu.count against the sizes in engine.args. The node may need a runtimeClassName in engine.podTemplate.",
    ),
    Cause(
        "GatedModel",
        ["You are trying to access a gated repo", "Cannot access gated repo for url"],
        "Accept the model's terms on the hub, and put that account's token in model.tokenSecret.",
    ),
    Cause(
        "RevisionNotFound",
        ["Revision Not Found for url", "is not a valid git identifier"],
        "Set model.revision to a branch, tag or commit of the model.",
    ),
    Cause(
        "HubUnreachable",
        ["We couldn't connect to", "HTTPLIB failed: ", "(?i)offline mode is enabled"],
        "Let the pod reach the hub, set HF_ENDPOINT in engine.env, or put the weights on a claim for model.source.",
    ),
    Cause(
        "DiskFull",
        [r"\[Errno 28\] No space left on device(?!: '/dev/shm)", r"No space left on device \(os error 28\)"],
        "Give model.cacheClaim a claim with room for the weights.",
    ),
    Cause(
        "RemoteCodeNeeded",
        ["contains custom code which must be executed"],
        "If you trust the model's authors, set model.trustRemoteCode.",
    ),
    Cause(
        "UnsupportedModel",
        [
            "Transformers does not recognize this architecture",
            "are not supported for now",
            "Unsupported model type",
            "unknown model architecture",
            "Unknown architecture for AutoModelForCausalLM",
        ],
        "Choose a newer engine.image, or another engine.type.",
    ),
    Cause(
        "ModelNotFound",
        [
            "Repository Not Found for url",
            "is not a local folder and is not a valid model identifier",
            "Invalid user token",
            "Invalid repository ID or local directory specified",
            "Repo id must be in the form",
            r"GET failed \(40[134]\)",
            "not found, try pulling it first|model '[^']*' not found",
            "failed to open GGUF file",
            "No weight files found in",
        ],
        "Check model.name and model.source. A private model, or a bad model.tokenSecret, looks the same.",
    ),
    Cause(
        "BadModelFile",
        ["invalid magic characters|failed to read magic", "model is corrupted or incomplete", "SafetensorError: "],
        "model.source must name whole weights in the engine's format: for llama-cpp, one GGUF file.",
    ),
    Cause(
        "DownloadFailed",
        [r"GET failed \(\d+\)", "Download encountered an error", "failed to download model from Hugging Face"],
        "Check model.name, model.source and model.tokenSecret, and that the pod can reach the hub.",
    ),
    Cause(
        "SharedMemoryTooSmall",
        [
            "Insufficient space in /dev/shm|No space left on device: '/dev/shm",
            "Error while creating shared memory segment",
            "Failed to increase the shared memory pool size",
            "Bus error",
        ],
        "/dev/shm counts against the pod's memory. Raise the memory limit in engine.podTemplate.",
        may_be_a_warning=True,
    ),
    Cause(
        "NcclError",
        ["NCCL error: ", "ncclSystemError", "peer access is not supported between these two devices"],
        "Add NCCL_DEBUG=INFO to engine.env to see why. On cards with no peer access, add NCCL_P2P_DISABLE=1.",
    ),
    Cause(
        "VersionMismatch",
        [
            "which is less than the minimum required version",
            "undefined symbol: ",
            r"\.so[.\d]*: cannot open shared object file",
            "The engine plan file is not compatible with this version of TensorRT",
            "Version tag does not match",
            "Triton backend API version does not support this backend",
        ],
        "The image's parts, or a compiled model, are of different versions. Choose another engine.image.",
    ),
    Cause(
        "EngineHung",
        ["(?i)watchdog timeout", r"RPC call to \w+ timed out"],
        "A worker stopped answering. Try engine.eager, or NCCL_DEBUG=INFO in engine.env.",
    ),
    # PyTorch says this and goes on, so it explains only what nothing else does.
    Cause("UnsupportedGpu", ["is not compatible with the current PyTorch installation"], _OTHER_CARD),
]

# An engine survives these, so they are looked for in its replies and never in its log.
REFUSALS = [
    Cause(
        "PromptTooLong",
        [
            "This model's maximum context length is",
            "Requested token count exceeds|exceeds the maximum allowed length",
            "is longer than the model's context length",
            "`max_new_tokens` must be <= |`inputs` must have less than",
            "exceeds the available context size",
            "should not exceed max_num_tokens",
        ],
        "Raise engine.maxModelLen, or shorten the workload's prompts and replies.",
    ),
    Cause(
        "KvCacheTooSmall",
        ["Context size has been exceeded"],
        "Set engine.maxModelLen, so that each of engine.maxSequences has room of its own.",
    ),
    Cause(
        "Overloaded",
        ["Model is overloaded", "The request queue is full", "server busy, please try again"],
        "Lower the load, or raise the engine's limit on waiting requests.",
    ),
]

# These say that it has failed, though its process may linger. The cause is on another line.
WRAPPERS = re.compile(
    "Engine core initialization failed|EngineCore encountered a fatal error"
    r"|Received sigquit from a child process|SIGQUIT received\. signum|Shard \d+ (failed to start|crashed)"
    "|exiting due to model loading error|failed to load all models"
)
# A start says this while it compiles too, so it explains only one that never ends.
STALL = "No available shared memory broadcast block found"


def refusal(message: str) -> Cause | None:
    return next((cause for cause in REFUSALS if cause.shows_in(message)), None)
