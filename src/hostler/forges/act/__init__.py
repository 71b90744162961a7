"""What Gitea and Forgejo have in common: scopes, labels, the runner protocol and its program."""
