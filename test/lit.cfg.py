import os
import shutil

import lit.formats

config.name = "Raddle"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.raddle_build_dir, "test")

tools = [os.path.join(config.raddle_build_dir, "bin"), config.llvm_tools_dir]
config.environment["PATH"] = os.pathsep.join([*tools, os.environ["PATH"]])
config.environment["RADDLE_SIM_CHECKS"] = "strict"
for name in ("CUDA_HOME", "RADDLE_PTXAS"):
    if name in os.environ:
        config.environment[name] = os.environ[name]
config.substitutions.append(("%python", config.python))

if shutil.which("ptxas"):
    config.available_features.add("ptxas")
