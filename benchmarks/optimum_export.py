"""`optimum-cli export onnx`, in Optimum's own environment (see `sources.exported_by_optimum`)."""

import sys
from functools import partial

from optimum.exporters.onnx import main_export, model_configs

if __name__ == "__main__":
    # Optimum 0.1 keeps partials in its classes, which Python 3.14 binds as it does methods.
    for config in vars(model_configs).values():
        if isinstance(normalized := getattr(config, "NORMALIZED_CONFIG_CLASS", None), partial):
            config.NORMALIZED_CONFIG_CLASS = staticmethod(normalized)
    repository, task, folder = sys.argv[1:]
    main_export(repository, folder, task, library_name="transformers")
