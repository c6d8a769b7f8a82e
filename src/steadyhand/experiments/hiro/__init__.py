"""HIRO, the paper's uncertified baseline on the arm."""
