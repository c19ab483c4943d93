# Starts a throwaway PostgreSQL on a free loopback port, and exports its URL for the tests.
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || apt_install postgresql
pg_bin=$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -1)
pg_folder=$(mktemp -d /tmp/kbtools-postgres.XXXXXX)
pg_password=$(python3 -c 'import secrets; print(secrets.token_hex(8))')
pg_port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
echo "$pg_password" >"$pg_folder/password"

# PostgreSQL refuses to run as root.
pg_user=()
if [ "$(id -u)" = 0 ]; then
    chown -R nobody "$pg_folder"
    pg_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi
pg() { (cd "$pg_folder" && "${pg_user[@]}" "$pg_bin/$1" -D data "${@:2}" >/dev/null); }

trap 'pg pg_ctl -m immediate stop || true; rm -rf "$pg_folder"' EXIT
pg initdb --username=kbtools --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale --no-sync
pg pg_ctl --wait --log=log -o "-h 127.0.0.1 -p $pg_port -k $pg_folder -c fsync=off" start
export KBTOOLS_TEST_POSTGRES="postgresql://kbtools:$pg_password@127.0.0.1:$pg_port/postgres"
