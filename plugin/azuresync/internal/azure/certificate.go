package azure

import (
	"crypto"
	"crypto/x509"
	"errors"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"software.sslmate.com/src/go-pkcs12"
)

// parseCertificate reads PEM or PKCS #12. The SDK knows only the old ciphers of PKCS #12, and OpenSSL 3 writes AES and SHA-256.
func parseCertificate(content, password string) ([]*x509.Certificate, crypto.PrivateKey, error) {
	if chain, key, err := azidentity.ParseCertificates([]byte(content), []byte(password)); err == nil {
		return chain, key, nil
	}
	key, first, others, err := pkcs12.DecodeChain([]byte(content), password)
	if err != nil {
		// The parser's own message may quote what it was given.
		return nil, nil, errors.New("its certificate is not PEM or PKCS #12 with an RSA key, or the password is wrong")
	}
	return append([]*x509.Certificate{first}, others...), key, nil
}
