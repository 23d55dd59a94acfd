-- Two authorities and their certificates, made by `openssl` in a temporary folder. Each certificate
-- NAME.pem has its key in NAME.key.
local folder = require "spec.support.folder"

local SCRIPT = [[
set -e; exec 2>log
key() { openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out $1.key; }
authority() { key $1; openssl req -x509 -key $1.key -subj /CN=$1 -days 2 -out $1.pem; }
issue() {
  key $1
  openssl req -new -key $1.key -subj /CN=$1 -addext subjectAltName=$4 |
    openssl x509 -req -CA $2.pem -CAkey $2.key -days $3 -copy_extensions copy -out $1.pem
}
authority ca
authority other-ca
issue server ca 2 DNS:localhost,IP:127.0.0.1
issue client ca 2 DNS:client.test
issue unknown other-ca 2 DNS:localhost,IP:127.0.0.1
key intermediate
openssl req -x509 -key intermediate.key -subj /CN=intermediate -CA ca.pem -CAkey ca.key -days 2 \
  -out intermediate.pem
issue leaf intermediate 2 DNS:localhost,IP:127.0.0.1
cat intermediate.pem >> leaf.pem
key expired
printf '%s\n' '[ca]' default_ca=d '[d]' database=index new_certs_dir=. rand_serial=yes \
  default_md=sha256 policy=p copy_extensions=copy '[p]' commonName=supplied > ca.conf
: > index
openssl req -new -key expired.key -subj /CN=expired -addext subjectAltName=DNS:localhost -out csr
openssl ca -batch -config ca.conf -cert ca.pem -keyfile ca.key -in csr -out expired.pem \
  -startdate 20000101000000Z -enddate 20000102000000Z
]]

--- Returns the folder, as spec.support.folder does.
return function()
  local dir = folder()
  dir:put("make.sh", SCRIPT)
  dir:shell "sh make.sh"
  return dir
end
