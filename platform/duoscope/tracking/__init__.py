"""MLflow runs and the model registry. This is the only code that imports MLflow."""

from contextlib import AbstractContextManager

from duoscope.host.environment import environment
from duoscope.storage.filesystems import aws_environment


def mlflow_environment() -> dict[str, str]:
    """The variables that keep MLflow from calling home, from printing, and from taking over loggers."""
    return aws_environment() | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_DISABLE_AGENT_HINT": "1",
        "MLFLOW_CONFIGURE_LOGGING": "false",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    }


def quiet_mlflow() -> AbstractContextManager[None]:
    """MLflow reads those variables on import and again in each call, so both happen in this block."""
    return environment(mlflow_environment())


with quiet_mlflow():
    import mlflow  # noqa: F401
