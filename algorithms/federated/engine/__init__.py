"""The federated loop, the server, the problem and its exact fixed points."""
