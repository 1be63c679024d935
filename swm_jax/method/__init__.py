"""The paper's method, over any world model and attributor. It knows of no network."""
