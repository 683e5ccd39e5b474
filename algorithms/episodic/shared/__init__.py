"""Tables, parameters and updates that several episodic algorithms use."""
