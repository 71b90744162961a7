#!/bin/sh
# Build the image of the tests' virtual machines.
exec sh "$(dirname "$0")/../vm-image.sh" quick
