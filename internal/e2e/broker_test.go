package e2e

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/testserver"
)

func TestStagesStartInAnyOrderAndOutliveTheirServers(t *testing.T) {
	t.Parallel()
	source, target, server := ownPostgres(t), ownPostgres(t), startBroker(t, "")
	s := newShellOn(t, source, target, "CREATE TABLE sale (id int, amount int)").with("WALPIPE_NATS="+server.URL, "WALPIPE_KEYLESS=full")
	server.Stop()
	sub, apply := s.pipeline("natssub", "pgapply")
	sub.awaitLog("trying again")
	must(t, server.Start())
	sub.awaitLog("waiting for natspub")
	capture, pub := s.pipeline("pgcapture", "natspub")
	capture.awaitLog("following")
	for i, outage := range []struct {
		stop  func() error
		start func() error
	}{
		{func() error { server.Kill(); return nil }, server.Start},
		{func() error { return target.Stop("immediate") }, target.Start},
		{func() error { return source.Stop("immediate") }, source.Start},
		{func() error { return source.Stop("fast") }, source.Start},
	} {
		s.sell(2 * i)
		must(t, outage.stop())
		_ = s.source.try("INSERT INTO sale VALUES (-1, 0)") // fails when it is the source that is down
		must(t, outage.start())
		s.sell(2*i + 1)
		s.target.awaitSameAs(s.source)
	}
	for _, stage := range []*job{capture, pub, sub, apply} {
		if !stage.running() {
			t.Fatalf("%s ended:\n%s", stage.line, stage.stderr.String())
		}
	}
}

// markTail returns a power cut, after which the broker has only what it has now.
func markTail(t *testing.T, server *testserver.NATS) (lose func()) {
	t.Helper()
	synced := t.TempDir() + "/store"
	server.Stop()
	must(t, exec.Command("cp", "-a", server.StoreDir, synced).Run())
	must(t, server.Start())
	return func() {
		t.Helper()
		server.Kill()
		must(t, os.RemoveAll(server.StoreDir))
		must(t, exec.Command("cp", "-a", synced, server.StoreDir).Run())
		must(t, server.Start())
	}
}

func TestBrokerThatLostItsTailIsRefilled(t *testing.T) {
	t.Parallel()
	server := startBroker(t, "")
	s := newShell(t, "CREATE TABLE sale (id int, amount int)").with("WALPIPE_NATS="+server.URL, "WALPIPE_KEYLESS=full")
	s.run(createSlot)
	s.sell(1)
	s.run("pgcapture --until now | natspub")
	loseTail := markTail(t, server)
	capture, pub := s.pipeline("pgcapture", "natspub")
	s.pipeline("natssub", "pgapply")
	for _, id := range []int{2, 3, 4} {
		s.sell(id)
		s.target.awaitSameAs(s.source)
	}
	loseTail()
	pub.expect(75, "the broker has lost messages")
	capture.expect(75)
	s.sell(5)
	s.pipeline("pgcapture", "natspub")
	s.target.await(saleIDs, "1 2 3 4 5")
	s.expect("natssub --until now"+insertedIDs, "1 2 3 4 5")
}

func TestSlotAdvancesOnlyAfterTheHold(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	before := s.confirmed()
	s.sell(1)
	end := s.source.value("SELECT pg_current_wal_flush_lsn()")
	if s.run("pgcapture --until now | natspub --hold 1h"); s.confirmed() != before {
		t.Fatal("the slot advanced before the broker had held the message")
	}
	// Each run is shorter than the hold and leaves a newer message.
	eventually(t, "a later run advances the slot", func() bool {
		s.source.exec("UPDATE sale SET amount = amount + 1")
		s.run("pgcapture --until now | natspub --hold 1s")
		return s.source.value("SELECT '"+s.confirmed()+"'::pg_lsn >= '"+end+"'") == "t"
	})
}

func stamped(origin string, position int, rows string) string {
	stamp := format.Stamp{Origin: origin, Prev: format.LSN(position - 1), Position: format.LSN(position)}
	return string(format.AppendBegin(nil, &format.Header{}, &stamp)) + rows + string(format.AppendCommit(nil, &format.Header{}, stamp.Position))
}

func TestOriginThatVanishedInATransactionHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int, amount int)").with("WALPIPE_NATS=" + startBroker(t, "max_payload: 20000").URL)
	large := stamped("a@1", 2, strings.Repeat(insertLine("2", "0"), 20000))
	s.write("cut", stamped("a@1", 1, insertLine("1", "0"))+large[:len(large)-len(commit)*20])
	s.write("other", stamped("b.> *@1", 1, insertLine("3", "0")))
	s.write("again", large)
	s.fail("natspub cut", 1)
	s.run("natspub other; natssub --until now | pgapply")
	s.target.expect(saleIDs, "1 3")
	s.run("natspub again; natssub --until now | pgapply")
	s.target.expect("SELECT count(*) FROM sale", "20002")
}

func TestReaderFindsEveryPosition(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("WALPIPE_NATS=" + startBroker(t, "max_payload: 9000").URL)
	var lines strings.Builder
	for position := 1; position <= 12; position++ { // every third one spans messages
		lines.WriteString(stamped("a@1", position, strings.Repeat(insertLine("1", "0"), []int{90, 1, 30}[position%3])))
	}
	s.write("lines", lines.String())
	s.run("natspub lines")
	for from := 1; from <= 12; from++ {
		s.expect(fmt.Sprintf(`natssub --until now --from 0/%X | jq -s 'map(select(.action == "C")) | length'`, from), fmt.Sprint(12-from))
	}
}

func TestLinesThatClaimAnotherOriginAreRefused(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.write("first", stamped("a@1", 1, insertLine("1", "0")))
	s.write("second", stamped("a@1", 2, insertLine("2", "0")))
	s.run("natspub first")
	conn, err := nats.Connect(sharedBroker.URL)
	must(t, err)
	defer conn.Close()
	for _, text := range []string{stamped("a@1", 2, insertLine("9", "0")), insertLine("9", "0"), strings.Repeat("\n", 2*broker.MaxText)} {
		message, err := broker.Pack(s.stream, broker.Envelope{Held: format.Stamp{Origin: "b@1", Position: 1}}, []byte(text), nil)
		must(t, err)
		_, err = conn.RequestMsgWithContext(context.Background(), message)
		must(t, err)
	}
	s.fail("natspub second; natssub --until now | pgapply", 1, `claims to come from \"a@1\"`, "holds more than", "3 messages")
	s.target.expect(saleIDs, "1 2")
}

func TestRefusedFirstMessageStopsASinkThatCouldSeeNoGap(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.write("first", stamped("a@1", 1, insertLine("1", strings.Repeat(" ", 2000)+"0")))
	s.write("second", stamped("a@1", 2, insertLine("2", "0")))
	s.run("natspub first; natspub second")
	s.fail("natssub --until now --max-line 1000 | pgapply", 1, "the first message of a@1 was refused")
	s.run("natssub --until now | pgapply")
	s.target.expect(saleIDs, "1 2")
}

func TestBrokerCredentials(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("lines", insertLine("1", "0"))
	newKey := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string, []byte) {
		pair, err := create()
		must(t, err)
		public, _ := pair.PublicKey()
		seed, _ := pair.Seed()
		return pair, public, seed
	}
	sign := func(claims jwt.Claims, issuer nkeys.KeyPair) string {
		token, err := claims.Encode(issuer)
		must(t, err)
		return token
	}
	operator, operatorID, _ := newKey(nkeys.CreateOperator)
	account, accountID, _ := newKey(nkeys.CreateAccount)
	_, systemID, _ := newKey(nkeys.CreateAccount)
	_, userID, userSeed := newKey(nkeys.CreateUser)
	limits := jwt.NewAccountClaims(accountID)
	limits.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: -1, MemoryStorage: -1, Streams: -1, Consumer: -1}
	creds, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), userSeed)
	must(t, err)
	s.write("creds", string(creds))
	s.write("seed", string(userSeed))
	s.writeCertificate()

	for _, c := range []struct{ config, flags string }{
		{`authorization { token: "hunter2" }`, "--nats-token hunter2"},
		{`authorization { user: u, password: "hunter2" }`, `--nats "${WALPIPE_NATS/:\/\//://u:hunter2@}"`},
		{"authorization { users: [{nkey: " + userID + "}] }", "--nats-nkey seed"},
		{fmt.Sprintf("operator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%s: %s, %s: %s}", sign(jwt.NewOperatorClaims(operatorID), operator),
			systemID, accountID, sign(limits, operator), systemID, sign(jwt.NewAccountClaims(systemID), operator)), "--nats-creds creds"},
		{fmt.Sprintf(`tls { cert_file: "%s/cert", key_file: "%[1]s/key", ca_file: "%[1]s/cert", verify: true }`, s.dir), "--nats-ca cert --nats-cert cert --nats-key key"},
	} {
		guarded := s.with("WALPIPE_NATS=" + startBroker(t, c.config).URL)
		guarded.fail("natspub lines", 1, "connect to the broker")
		guarded.expect("natspub lines "+c.flags+"; natssub --until now "+c.flags+insertedIDs, "1")
	}
}

// writeCertificate writes a self-signed certificate for 127.0.0.1 to the files cert and key.
func (s *shell) writeCertificate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(s.t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(s.t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(s.t, err)
	s.write("cert", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	s.write("key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

func TestSignalEndsAPipelineCleanly(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	capture, pub := s.pipeline("pgcapture", "natspub")
	sub, apply := s.pipeline("natssub", "pgapply")
	capture.awaitLog("following")
	s.sell(1)
	s.target.await(saleIDs, "1")
	capture.signal(syscall.SIGTERM)
	sub.signal(syscall.SIGINT)
	for _, stage := range []*job{capture, pub, sub, apply} {
		stage.expect(0)
	}
}
