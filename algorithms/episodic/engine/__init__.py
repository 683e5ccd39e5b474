"""The episodic loop, its problem and exact regret."""
