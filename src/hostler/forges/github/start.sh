# shellcheck shell=sh disable=SC2154
# Makes this task's own runner, and enters its directory. It follows choose.sh.
command -v bash >/dev/null || refuse "GitHub's runner needs bash, which this machine lacks"
choose "$PWD"

# The runner writes its identity beside its bin directory, so each needs a copy of its own.
if [ "$installed" = "$fetched" ] && [ "${fetched%/*}" = "$PWD" ]; then
    mv "$installed" runner || exit 1
else
    mkdir runner && installed=$(cd "$installed" && pwd) || exit 1
    for part in "$installed"/bin "$installed"/*.sh "$installed"/*.template \
        "$installed"/.env "$installed"/.path; do
        if [ -e "$part" ]; then cp -RH "$part" runner/ || refuse "cannot copy $part"; fi
    done
    chmod -R u+w runner
    ln -s "$installed/externals" runner/externals
fi
cd runner && mkdir .hostler || exit 1

# Stock images lack the ICU library, without which .NET refuses to start. The variable that says
# to do without would reach the job's own programs too.
if [ -z "$(find /usr/lib /usr/lib64 -maxdepth 2 -name 'libicu*' 2>/dev/null)" ]; then
    sed -i 's/"configProperties": *{/& "System.Globalization.Invariant": true,/' \
        bin/*.runtimeconfig.json
fi
