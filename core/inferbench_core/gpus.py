"""The GPUs that a benchmark can ask for, and how a node says that it has one."""

RESOURCE = "nvidia.com/gpu"
PRODUCT_LABEL = "nvidia.com/gpu.product"

_V100_16GB = ["Tesla-V100-SXM2-16GB", "Tesla-V100-PCIE-16GB"]
_V100_32GB = ["Tesla-V100-SXM2-32GB", "Tesla-V100-PCIE-32GB"]
_A100_40GB = ["NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-PCIE-40GB", "A100-SXM4-40GB", "A100-PCIE-40GB"]
_A100_80GB = ["NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-80GB-PCIe", "A100-SXM4-80GB"]

# Whole values of PRODUCT_LABEL, so that A10 never matches A10G, nor a whole card a shared or MIG one.
PRODUCTS = {
    "T4": ["Tesla-T4"],
    "V100": _V100_16GB + _V100_32GB,
    "V100-16GB": _V100_16GB,
    "V100-32GB": _V100_32GB,
    "A10": ["NVIDIA-A10"],
    "A10G": ["NVIDIA-A10G"],
    "A30": ["NVIDIA-A30"],
    "A40": ["NVIDIA-A40"],
    "A100": _A100_40GB + _A100_80GB,
    "A100-40GB": _A100_40GB,
    "A100-80GB": _A100_80GB,
    "L4": ["NVIDIA-L4"],
    "L40": ["NVIDIA-L40"],
    "L40S": ["NVIDIA-L40S"],
    "H100": ["NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe", "NVIDIA-H100-NVL"],
    "H200": ["NVIDIA-H200", "NVIDIA-H200-NVL"],
    "B200": ["NVIDIA-B200"],
}


def products(model: str) -> list[str]:
    return PRODUCTS[model.upper()]
