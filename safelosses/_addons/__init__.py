"""`patch_addons()`: the losses under Addons' names, with the meanings of its releases."""
