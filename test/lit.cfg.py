import os

config.name = "Raddle"
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
