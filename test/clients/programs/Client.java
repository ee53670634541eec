import java.io.ByteArrayInputStream;
import java.net.Authenticator;
import java.net.HttpURLConnection;
import java.net.PasswordAuthentication;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts to a URL with each of the JDK's two clients. */
public class Client {
  public static void main(String[] args) throws Exception {
    var url = URI.create(args[0]);
    var client = HttpClient.newBuilder();
    // The JDK reads a proxy's address from properties, but not its password.
    var password = System.getProperty("https.proxyPassword");
    if (password != null) {
      Authenticator.setDefault(new Authenticator() {
        @Override
        protected PasswordAuthentication getPasswordAuthentication() {
          var isProxy = getRequestorType() == RequestorType.PROXY;
          return isProxy ? new PasswordAuthentication("outkey", password.toCharArray()) : null;
        }
      });
      client.authenticator(Authenticator.getDefault());
    }

    var body = HttpRequest.BodyPublishers.ofInputStream(() -> new ByteArrayInputStream("streamed".getBytes()));
    var reply = client.build().send(HttpRequest.newBuilder(url).POST(body).build(), HttpResponse.BodyHandlers.ofString());
    System.out.println(reply.version() + " " + reply.statusCode() + " " + reply.body());

    var connection = (HttpURLConnection) url.toURL().openConnection();
    connection.setDoOutput(true);
    connection.getOutputStream().write("buffered".getBytes());
    System.out.println(connection.getResponseCode() + " " + new String(connection.getInputStream().readAllBytes()));
  }
}
