"""The controller's side of the responder: it gives it the tokens that the journals name."""
