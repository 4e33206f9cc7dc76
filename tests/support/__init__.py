"""What the tests share: hosts, oracles, one case for each loss, and ways to run a tensor."""
