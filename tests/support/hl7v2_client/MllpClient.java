import ca.uhn.hl7v2.DefaultHapiContext;
import ca.uhn.hl7v2.HL7Exception;
import ca.uhn.hl7v2.app.Connection;
import ca.uhn.hl7v2.llp.LLPException;
import ca.uhn.hl7v2.parser.GenericModelClassFactory;
import ca.uhn.hl7v2.util.Terser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/**
 * Sends the messages of a file, one on each line, to a loopback port, as an integration engine does: in
 * order, and each until it is acknowledged. Prints MSA-1 and MSA-2 of each ACK, and "retry" for each failure.
 */
public class MllpClient {
  public static void main(String[] arguments) throws Exception {
    System.setProperty("ca.uhn.hl7v2.llp.charset", "UTF-8");
    var context = new DefaultHapiContext(new GenericModelClassFactory());
    int port = Integer.parseInt(arguments[0]);
    Connection connection = null;
    for (var text : Files.readString(Path.of(arguments[1])).split("\n")) {
      var message = context.getPipeParser().parse(text);
      while (true) {
        try {
          if (connection == null) {
            connection = context.newClient("127.0.0.1", port, false);
            connection.getInitiator().setTimeout(3, TimeUnit.SECONDS);
          }
          var ack = new Terser(connection.getInitiator().sendAndReceive(message));
          IO.println(ack.get("/MSA-1") + " " + ack.get("/MSA-2"));
          break;
        } catch (HL7Exception | LLPException | IOException error) {
          IO.println("retry");
          if (connection != null) {
            context.getConnectionHub().discard(connection);
            connection = null;
          }
          Thread.sleep(250);
        }
      }
    }
    System.exit(0);
  }
}
