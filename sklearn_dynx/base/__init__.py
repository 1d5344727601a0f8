"""The protocols and contracts that all other packages build on."""
