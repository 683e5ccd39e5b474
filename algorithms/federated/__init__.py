"""Federated TD methods: N agents learn linear action values, and a server averages them."""
