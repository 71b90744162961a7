"""Durable state. SQLAlchemy is imported only on the first use of a name here, not for the codec."""
