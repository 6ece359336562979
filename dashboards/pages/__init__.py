"""Each page as Dash components, with the callbacks that keep it current."""
