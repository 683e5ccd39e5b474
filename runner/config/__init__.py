"""From a command line and YAML files to a request and its components."""
