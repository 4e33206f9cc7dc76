"""The linear-chain conditional random field: B sequences of T steps, with K tags."""
