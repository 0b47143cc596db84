#!/bin/sh
# Makes the certificates that the comparison with kubectl uses. Their keys guard nothing.
# It needs OpenSSL 3.0: later releases sign no certificate of version 1.
set -euf
cd "$(dirname "$0")"
rm -rf roots servers clients
mkdir roots servers clients
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
# `openssl ca` wants all this, but no other command can set a date in the past.
touch "$work/index"
printf '%s\n' '[ca]' default_ca=ours '[ours]' "database=$work/index" "new_certs_dir=$work" \
    unique_subject=no rand_serial=yes default_md=sha256 policy=any \
    '[any]' commonName=supplied >"$work/config"

CA='basicConstraints=critical,CA:TRUE'
NAME='subjectAltName=DNS:*.hearken.test'
CLIENT='extendedKeyUsage=clientAuth'
EXPIRED='-enddate 20210101000000Z'

# issue NAME KEY ISSUER EXTENSIONS [OPTION...]. With no extensions, the version is 1.
issue() {
    name=$1 key=$2 issuer=$3 extensions=$4
    shift 4
    case $key in
    P-*) key="EC -pkeyopt ec_paramgen_curve:$key" ;;
    [0-9]*) key="RSA -pkeyopt rsa_keygen_bits:$key" ;;
    esac
    openssl genpkey -quiet -algorithm $key -out "$work/$name.key"
    if [ -n "$extensions" ]; then
        printf '%s\n' $extensions >"$work/extensions"
        set -- -extfile "$work/extensions" "$@"
    fi
    if [ "$issuer" = self ]; then
        set -- -selfsign -keyfile "$work/$name.key" "$@"
    else
        set -- -cert "$work/$issuer.crt" -keyfile "$work/$issuer.key" "$@"
    fi
    openssl req -new -key "$work/$name.key" -subj "/CN=$name" -out "$work/request"
    openssl ca -batch -notext -config "$work/config" -in "$work/request" -out "$work/$name.crt" \
        -startdate 20200101000000Z -enddate 21200101000000Z "$@"
    # What a peer presents: the certificate, and those between it and the root.
    cp "$work/$name.crt" "$work/$name.chain"
    case $issuer in *intermediate) cat "$work/$issuer.crt" >>"$work/$name.chain" ;; esac
}

root() {
    name=$1 key=$2
    shift 2
    issue "$name" "$key" self "$@"
    cp "$work/$name.crt" "roots/$name.pem"
}

server() {
    issue "$@"
    cat "$work/$1.chain" "$work/$1.key" >"servers/$1.pem"
}

client() {
    issue "$@"
    cat "$work/$1.chain" "$work/$1.key" >"clients/$1.pem"
}

# recode CLIENT NAME OPENSSL-COMMAND...: the same client, with its key in another form.
recode() {
    from=$1 to=$2
    shift 2
    { cat "$work/$from.crt" && openssl "$@" <"$work/$from.key"; } >"clients/$to.pem"
}

root ca P-256 "$CA"
root ca-p384 P-384 "$CA"
root ca-p521 P-521 "$CA"
root ca-rsa 2048 "$CA"
root ca-v1 P-256 ''
root ca-expired P-256 "$CA" $EXPIRED
root ca-false P-256 'basicConstraints=CA:FALSE'
root ca-for-others P-256 "$CA nameConstraints=critical,permitted;DNS:other.test"
root ca-without-signing P-256 "$CA keyUsage=digitalSignature"
root ca-without-depth P-256 "$CA,pathlen:0"
issue intermediate P-256 ca "$CA"
cp "$work/intermediate.crt" roots/intermediate.pem
issue deep-intermediate P-256 ca-without-depth "$CA"

server plain P-256 ca "$NAME"
server p384-sha512 P-384 ca-p384 "$NAME" -md sha512
server p256-sha512 P-256 ca "$NAME" -md sha512
server p521 P-521 ca-p521 "$NAME" -md sha512
server p521-sha256 P-521 ca-p521 "$NAME" -md sha256
server p521-sha384 P-256 ca-p521 "$NAME" -md sha384
server ed25519 ED25519 ca "$NAME"
server rsa-pss 2048 ca-rsa "$NAME" -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest
server rsa-1024 1024 ca "$NAME"
server sha1 P-256 ca-rsa "$NAME" -md sha1
server v1 P-256 ca ''
server expired P-256 ca "$NAME" $EXPIRED
server for-clients P-256 ca "$NAME $CLIENT"
server for-anything P-256 ca "$NAME extendedKeyUsage=anyExtendedKeyUsage"
server flagged-as-ca P-256 ca "$NAME $CA"
server chained P-256 intermediate "$NAME"
server too-deep P-256 deep-intermediate "$NAME"
for issuer in v1 expired false for-others without-signing; do
    server "under-$issuer" P-256 "ca-$issuer" "$NAME"
done
server own-ca P-256 self "$NAME $CA"
server own-ca-expired P-256 self "$NAME $CA" $EXPIRED
server own-ca-for-clients P-256 self "$NAME $CA $CLIENT"
server self-signed P-256 self "$NAME"
# Has the name of a trusted root, but not its key.
issue ca-p521 P-521 self "$CA"
server forged P-256 ca-p521 "$NAME" -md sha512

client p256 P-256 ca "$CLIENT"
client p384 P-384 ca "$CLIENT"
client p521 P-521 ca "$CLIENT"
client p224 P-224 ca "$CLIENT"
client ed25519 ED25519 ca "$CLIENT"
client rsa-1024 1024 ca "$CLIENT"
client rsa-4096 4096 ca "$CLIENT"
client rsa-8192 8192 ca "$CLIENT"
client v1 2048 ca ''
client expired P-256 ca "$CLIENT" $EXPIRED
client chained P-256 intermediate "$CLIENT"
recode v1 pkcs1 rsa -traditional
recode p521 p521-sec1 ec
recode p256 compressed ec -conv_form compressed
recode p384 private-half ec -no_public
recode p256 encrypted pkcs8 -topk8 -passout pass:secret
recode p256 with-parameters ec
openssl ecparam -name prime256v1 | cat - clients/with-parameters.pem >"$work/both"
mv "$work/both" clients/with-parameters.pem
sed 's/ PRIVATE KEY/ RSA PRIVATE KEY/' clients/p256.pem >clients/mislabelled.pem
