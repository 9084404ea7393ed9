# Arguments of Lightning's MLFlowLogger. Add any other with a plus: +logger.tags={lab:vision}
_option_: {name: mlflow}
experiment_name: densefeed
tracking_uri: null  # null is $MLFLOW_TRACKING_URI, or else MLflow's own default
