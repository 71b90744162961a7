#!/bin/sh
# Build the image of the tests' virtual machines. It has the recipe's packages already, since an
# emulated machine takes minutes to install them.
export QUICK=1
exec sh "$(dirname "$0")/../vm-image.sh" vm apparmor,docker.io,git,jq,libicu72,nodejs,unzip,xz-utils,zstd
