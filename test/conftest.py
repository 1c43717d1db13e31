import os

from environment import BUILD_DIR, search_path

os.environ["PATH"] = search_path(BUILD_DIR)
