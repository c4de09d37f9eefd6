"""Three instances of Phasegate under load, with zones from etcd and a limit shared through Redis."""
