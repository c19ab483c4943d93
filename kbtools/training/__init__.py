"""The one training core. It needs only torch, numpy and tqdm."""
