"""What needs PyTorch. Nothing imports it until a network is asked for."""
