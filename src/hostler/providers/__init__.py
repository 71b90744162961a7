"""The provider port and its adapters. Adapters translate and decide nothing."""
