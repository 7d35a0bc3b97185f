"""The back end of torch.compile. PyTorch finds it through an entry point, and imports it then."""
