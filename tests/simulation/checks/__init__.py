"""Each check sees requests, objects, journals, logs or metrics, never the controller's insides."""
