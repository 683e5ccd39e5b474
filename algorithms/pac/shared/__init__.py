"""Models, initial values and bounds that PAC algorithms use."""
