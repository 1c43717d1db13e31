import os
import runpy
from pathlib import Path

import lit.formats

environment = runpy.run_path(str(Path(__file__).with_name("environment.py")))
build_dir = Path(config.raddle_build_dir)

config.name = "Raddle"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = str(build_dir / "test")

config.environment["PATH"] = environment["search_path"](build_dir)
config.environment["RADDLE_SIM_CHECKS"] = "strict"
for name in ("CUDA_HOME", "RADDLE_PTXAS"):
    if name in os.environ:
        config.environment[name] = os.environ[name]
config.substitutions.append(("%python", config.python))
config.substitutions.append(("%mlir_lib_dir", config.mlir_lib_dir))

if environment["find_ptxas"]():
    config.available_features.add("ptxas")
