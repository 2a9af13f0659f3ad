"""The program, its ranks, its workers and its writer."""
