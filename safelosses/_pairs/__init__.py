"""What the losses over pairs of rows share: who matches whom, distances and mining."""
