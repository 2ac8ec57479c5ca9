"""The versions and the back ends. Fails where there is no card to report on."""

import importlib.metadata
import platform
import re
import shutil
import subprocess
import sys

#: Any package whose name starts with one of these is listed.
PACKAGES = "numpy|scipy|numba|scikit-learn|pytest|cupy|cuda-|nvidia-cuda-nvrtc"
PACKAGES += "|torch|triton|flashlib|cuml"


def main() -> None:
    versions = {f"{found.name} {found.version}" for found in importlib.metadata.distributions()}
    listed = sorted(name for name in versions if re.match(PACKAGES, name.lower()))
    print(f"Python {platform.python_version()} on {platform.platform()}; {', '.join(listed)}\n")
    if shutil.which("nvidia-smi"):
        facts = "name,driver_version,memory.total,power.limit,pcie.link.gen.max,display_active"
        subprocess.run(["nvidia-smi", f"--query-gpu={facts}", "--format=csv"])

    from gpuclust.backends import DeviceError, cuda_backend
    from gpuclust.cli.info import info

    info(check=False)
    try:
        cuda_backend()
    except DeviceError:
        sys.exit(1)


if __name__ == "__main__":
    main()
