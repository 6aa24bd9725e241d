"""The parts of the command line. Importing this loads none of them."""
