"""The classes that users build on."""
